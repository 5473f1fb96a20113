//! The kernel modules of GPUs and RDMA, loaded and installed. Names are spelt with `_`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::modinfo::{self, ModuleInfo};
use crate::tree::{Tree, Unread, in_parallel};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Modules {
    /// Name, and version where it has one.
    pub loaded: BTreeMap<String, Option<String>>,
    /// Whether anything at all said which modules are loaded. A sandbox may hide that.
    pub sees_loaded: bool,
    /// As `modules.dep` lists them.
    pub installed: Result<Vec<InstalledModule>, Unread>,
    /// The modules that depmod takes to export the GPU driver's peer-to-peer symbols.
    pub p2p_owners: Vec<String>,
    /// The clients in `/sys/kernel/mm/memory_peers`.
    pub memory_peers: Vec<String>,
    /// Whether the RDMA stack lets peer-memory clients register. Mainline Linux does not.
    pub has_peer_memory_api: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstalledModule {
    pub name: String,
    pub file: String,
    pub file_exists: bool,
    /// Where the file is, if it was compressed or unpacked after depmod last ran.
    pub renamed_to: Option<String>,
    /// What modprobe loads first.
    pub needs: Vec<String>,
    /// Read only for a module that is not loaded, and that a job may need.
    pub info: Option<ModuleInfo>,
}

impl Modules {
    /// Distributions rename NVIDIA's modules, as in `nvidia-current-peermem`.
    pub fn is_peer_memory(name: &str) -> bool {
        name == "nv_peer_mem" || (name.starts_with("nvidia") && name.ends_with("_peermem"))
    }

    pub fn is_gpu_driver(name: &str) -> bool {
        let flavour = |part: &str| {
            matches!(
                part,
                "" | "current" | "open" | "tesla" | "legacy" | "server" | "srv"
            ) || part.starts_with(|c: char| c.is_ascii_digit())
        };
        name.strip_prefix("nvidia")
            .is_some_and(|rest| rest.split('_').all(flavour))
    }

    /// Whether a job on GPUs and RDMA may need it.
    pub fn matters(name: &str) -> bool {
        let is_gpu_part = Self::is_gpu_driver(name.strip_suffix("_uvm").unwrap_or(name));
        is_gpu_part
            || Self::is_peer_memory(name)
            || matches!(
                name,
                "gdrdrv"
                    | "ib_core"
                    | "ib_uverbs"
                    | "ib_umad"
                    | "mlx5_core"
                    | "mlx5_ib"
                    | "mlx4_ib"
                    | "mlx_compat"
            )
    }

    /// A renamed file still loads under NVIDIA's own name.
    pub fn is_loaded(&self, name: &str) -> bool {
        let plain = match name {
            _ if Self::is_gpu_driver(name) => "nvidia",
            _ if name.starts_with("nvidia") && name.ends_with("_uvm") => "nvidia_uvm",
            _ if name.starts_with("nvidia") && name.ends_with("_peermem") => "nvidia_peermem",
            _ => name,
        };
        self.loaded.contains_key(name) || self.loaded.contains_key(plain)
    }

    /// The peer-memory client that is at work, by any of its markers.
    pub fn peer_memory_client(&self) -> Option<&str> {
        let loaded = self.loaded.keys().find(|name| Self::is_peer_memory(name));
        loaded
            .or(self.memory_peers.iter().find(|name| name.starts_with("nv")))
            .map(String::as_str)
    }
}

fn name_of(file: &str) -> String {
    let name = file.rsplit('/').next().unwrap_or(file);
    name.split('.').next().unwrap_or(name).replace('-', "_")
}

fn is_of_interest(name: &str) -> bool {
    Modules::matters(name) || name == "mlx4_core" || name.starts_with("nv_") || name.contains("p2p")
}

pub(super) fn read(tree: &Tree, release: &str) -> Modules {
    let folder = ["lib", "usr/lib"]
        .map(|lib| format!("{lib}/modules/{release}"))
        .into_iter()
        .find(|folder| tree.exists(folder))
        .unwrap_or_default();
    let tables = ["dep", "symbols"].map(|table| format!("{folder}/modules.{table}"));
    let [listed, dependencies, symbols] =
        tree.attributes(".", ["proc/modules", &tables[0], &tables[1]]);

    let owner = |line: &str| {
        line.strip_prefix("alias symbol:nvidia_p2p_")?
            .split_whitespace()
            .nth(1)
            .map(name_of)
    };
    let mut p2p_owners: Vec<String> = symbols
        .unwrap_or_default()
        .lines()
        .filter_map(owner)
        .collect();
    p2p_owners.sort();
    p2p_owners.dedup();
    let wanted = |name: &String| is_of_interest(name) || p2p_owners.contains(name);

    let mut names = tree.list("sys/module");
    let sees_loaded = listed.is_ok() || !names.is_empty();
    let rows = listed.iter().flat_map(|table| table.lines());
    names.extend(rows.filter_map(|row| Some(row.split_whitespace().next()?.to_owned())));
    let names: BTreeSet<String> = names.iter().map(|it| name_of(it)).filter(wanted).collect();
    let versions = tree.texts(names.iter().map(|it| format!("sys/module/{it}/version")));
    let mut modules = Modules {
        loaded: names
            .into_iter()
            .zip(versions.into_iter().map(Result::ok))
            .collect(),
        sees_loaded,
        installed: Err(Unread::Absent),
        p2p_owners: p2p_owners.clone(),
        memory_peers: tree.list("sys/kernel/mm/memory_peers"),
        has_peer_memory_api: None,
    };
    modules.installed = dependencies.map(|table| {
        let rows: Vec<(&str, &str)> = table
            .lines()
            .filter_map(|line| line.split_once(':'))
            .filter(|(file, _)| wanted(&name_of(file)))
            .collect();
        in_parallel(&rows, |(file, needs)| {
            installed(tree, &modules, &folder, file, needs)
        })
    });
    // The kernel takes a while to print its symbols, so ask only where the answer matters.
    if modules.peer_memory_client().is_none()
        && (modules.is_loaded("nvidia") || tree.exists("proc/driver/nvidia"))
        && let Ok(table) = tree.text("proc/kallsyms")
        && !table.is_empty()
    {
        modules.has_peer_memory_api = Some(table.contains("ib_register_peer_memory_client"));
        modules.sees_loaded |= table.contains("[nvidia]");
        let clients = ["nvidia_peermem", "nv_peer_mem"].into_iter();
        let clients = clients.filter(|name| table.contains(&format!("[{name}]")));
        (modules.loaded).extend(clients.map(|name| (name.to_owned(), None)));
    }
    modules
}

fn installed(
    tree: &Tree,
    modules: &Modules,
    folder: &str,
    file: &str,
    needs: &str,
) -> InstalledModule {
    let name = name_of(file);
    let file = if file.starts_with('/') {
        file.to_owned()
    } else {
        format!("/{folder}/{file}")
    };
    let (path, wants_info) = (
        file.clone(),
        Modules::matters(&name) && !modules.is_loaded(&name),
    );
    let read = tree.guard(move |files| {
        if wants_info {
            files.bytes(&path, 256 << 20).map(modinfo::parse)
        } else {
            files.metadata(&path).map(|_| None)
        }
    });
    let file_exists = !matches!(read, Err(Unread::Absent));
    let stem = file.rsplit_once(".ko").map_or(&*file, |(stem, _)| stem);
    let renamed_to = ["", ".xz", ".zst", ".gz"]
        .into_iter()
        .map(|suffix| format!("{stem}.ko{suffix}"))
        .find(|other| !file_exists && tree.exists(other));
    InstalledModule {
        name,
        file,
        file_exists,
        renamed_to,
        needs: needs.split_whitespace().map(name_of).collect(),
        info: read.ok().flatten(),
    }
}
