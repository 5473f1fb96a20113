//! The job's process, and the device nodes that it needs to open.

use std::os::unix::fs::MetadataExt;

use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use crate::tree::{Tree, Unread, field};

const CAP_DAC_OVERRIDE: u32 = 1;
const CAP_IPC_LOCK: u32 = 14;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub uid: Option<u32>,
    pub groups: Vec<u32>,
    capabilities: u64,
    /// Capabilities that are held only inside a user namespace lift no limit.
    pub in_user_namespace: bool,
    /// Soft and hard, in bytes; `u64::MAX` is unlimited.
    pub memlock: Result<(u64, u64), Unread>,
}

impl Process {
    pub fn has_ipc_lock(&self) -> bool {
        self.capabilities >> CAP_IPC_LOCK & 1 != 0
    }

    /// Whether it may read and write `node`, or enter it if it is a folder. `None` if its user
    /// is unknown.
    pub fn can_open(&self, node: &Node) -> Option<bool> {
        if node.kernel_allows.is_some() {
            return node.kernel_allows;
        }
        let shift = match self.uid? {
            _ if self.capabilities >> CAP_DAC_OVERRIDE & 1 != 0 && !self.in_user_namespace => {
                return Some(true);
            }
            uid if uid == node.uid => 6,
            _ if self.groups.contains(&node.gid) => 3,
            _ => 0,
        };
        let wanted = if node.is_folder { 0o1 } else { 0o6 };
        Some(node.mode >> shift & wanted == wanted)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// Such as `/dev/infiniband/uverbs0`.
    pub path: String,
    pub is_folder: bool,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// The kernel's own answer, which also knows of access lists and cgroups. Only on this machine.
    kernel_allows: Option<bool>,
}

impl Node {
    pub const VERBS_FOLDER: &str = "/dev/infiniband";
}

pub(super) fn read(tree: &Tree) -> Process {
    let [status, uid_map, limits] = tree.attributes("proc/self", ["status", "uid_map", "limits"]);
    let status = status.unwrap_or_default();
    let ids = |key| {
        field(&status, key)
            .unwrap_or("")
            .split_whitespace()
            .filter_map(|id| id.parse::<u32>().ok())
    };
    let identity_map = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    Process {
        // The last id on the line is the one for file access.
        uid: ids("Uid:").next_back(),
        groups: ids("Gid:")
            .next_back()
            .into_iter()
            .chain(ids("Groups:"))
            .collect(),
        capabilities: field(&status, "CapEff:")
            .and_then(|mask| u64::from_str_radix(mask, 16).ok())
            .unwrap_or(0),
        in_user_namespace: !uid_map.map_or(true, identity_map),
        memlock: limits.and_then(|limits| {
            memlock(&limits).ok_or(Unread::Failed("it has no line for locked memory".into()))
        }),
    }
}

fn memlock(limits: &str) -> Option<(u64, u64)> {
    let mut values = field(limits, "Max locked memory")?
        .split_whitespace()
        .map(|value| {
            if value == "unlimited" {
                Some(u64::MAX)
            } else {
                value.parse().ok()
            }
        });
    values.next()?.zip(values.next()?)
}

pub(super) fn nodes(tree: &Tree) -> Vec<Node> {
    let is_this_machine = tree.is_this_machine();
    let found = tree.look(move |files| {
        let verbs = files
            .list("dev/infiniband")
            .into_iter()
            .map(|name| format!("/dev/infiniband/{name}"));
        let nvidia = files
            .list("dev")
            .into_iter()
            .filter(|name| name.starts_with("nvidia"))
            .map(|name| format!("/dev/{name}"));
        let node = |path: String| {
            let metadata = files.metadata(&path).ok()?;
            let is_folder = path == Node::VERBS_FOLDER;
            if metadata.is_dir() != is_folder {
                return None;
            }
            let wanted = if is_folder {
                AccessFlags::X_OK
            } else {
                AccessFlags::R_OK | AccessFlags::W_OK
            };
            let kernel_allows = is_this_machine.then(|| access(path.as_str(), wanted).is_ok());
            Some(Node {
                path,
                is_folder,
                mode: metadata.mode() & 0o777,
                uid: metadata.uid(),
                gid: metadata.gid(),
                kernel_allows,
            })
        };
        let paths = verbs.chain(nvidia).chain([Node::VERBS_FOLDER.to_owned()]);
        Some(paths.filter_map(node).collect())
    });
    found.unwrap_or_default()
}
