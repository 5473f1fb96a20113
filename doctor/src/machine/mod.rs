//! The facts of one host. Nothing here judges them.

mod adapters;
mod libraries;
mod log;
mod modinfo;
mod modules;
mod pci;
mod process;
mod subnet_managers;

use std::path::Path;
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::tree::{Tree, Unread, in_parallel, joined};
pub use adapters::{Adapter, Gid, Port};
pub use libraries::{Libraries, Library};
pub use modinfo::ModuleInfo;
pub use modules::{InstalledModule, Modules};
pub use pci::{Bridge, Gpu, NvidiaDriver, PciDevice};
pub use process::{Node, Process};
pub use subnet_managers::SubnetManager;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    pub host: String,
    /// Empty if unknown.
    pub kernel: String,
    pub in_container: bool,
    pub process: Process,
    pub gpus: Vec<Gpu>,
    pub nvidia: Option<NvidiaDriver>,
    pub adapters: Vec<Adapter>,
    /// InfiniBand controllers on the bus that have no RDMA device.
    pub idle_controllers: Vec<PciDevice>,
    /// The RDMA and NVIDIA nodes under `/dev`.
    pub nodes: Vec<Node>,
    pub modules: Modules,
    pub libraries: Libraries,
    pub subnet_managers: Vec<SubnetManager>,
    /// The lines of the kernel's log that any check looks for.
    pub log: Result<Vec<String>, Unread>,
}

impl Machine {
    /// Long enough for a slow machine, and leaves time for a report within 10 seconds.
    pub const TIME_LIMIT: Duration = Duration::from_secs(7);

    /// Reads the tree at `root`, which stands for `/`. It returns within `limit`, even if a read
    /// never does.
    pub fn read(root: &Path, limit: Duration) -> Self {
        let tree = &Tree::new(root, limit);
        thread::scope(|scope| {
            let adapters = scope.spawn(|| adapters::read(tree));
            let devices = scope.spawn(|| pci::read(tree));
            let libraries = scope.spawn(|| libraries::read(tree));
            let subnet_managers = scope.spawn(|| subnet_managers::read(tree));
            let process = scope.spawn(|| (process::read(tree), process::nodes(tree)));
            let log = scope.spawn(|| log::read(tree));
            let host = scope.spawn(|| host_name(tree, root));
            let nvidia = scope.spawn(|| pci::nvidia_driver(tree));
            let in_container = scope.spawn(|| is_container(tree));
            let kernel = tree.text("proc/sys/kernel/osrelease").unwrap_or_default();
            let modules = modules::read(tree, &kernel);
            let ((gpus, idle_controllers), (process, nodes)) = (joined(devices), joined(process));
            Self {
                host: joined(host),
                kernel,
                in_container: joined(in_container),
                process,
                gpus,
                nvidia: joined(nvidia),
                adapters: joined(adapters),
                idle_controllers,
                nodes,
                modules,
                libraries: joined(libraries),
                subnet_managers: joined(subnet_managers),
                log: joined(log),
            }
        })
    }

    /// Reads several trees at once, all within `limit`.
    pub fn read_all(roots: &[impl AsRef<Path> + Sync], limit: Duration) -> Vec<Self> {
        in_parallel(roots, |root| Self::read(root.as_ref(), limit))
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.adapters.iter().flat_map(|adapter| &adapter.ports)
    }

    pub fn active_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports().filter(|port| port.is_active())
    }

    /// Whether a GPU's memory could be registered with a NIC at all.
    pub fn has_gpu_and_adapter(&self) -> bool {
        !self.gpus.is_empty() && !self.adapters.is_empty()
    }

    /// The last line of the log that has all of `words`, in any letter case.
    pub(crate) fn logged(&self, words: &[&str]) -> Option<&str> {
        let has_all = |line: &&String| {
            words
                .iter()
                .all(|word| line.to_lowercase().contains(&word.to_lowercase()))
        };
        self.log
            .as_ref()
            .ok()?
            .iter()
            .rfind(has_all)
            .map(String::as_str)
    }
}

fn host_name(tree: &Tree, root: &Path) -> String {
    let named = ["proc/sys/kernel/hostname", "etc/hostname"]
        .into_iter()
        .find_map(|path| tree.text(path).ok().filter(|name| !name.is_empty()));
    named.unwrap_or_else(|| {
        root.file_name()
            .unwrap_or(root.as_os_str())
            .to_string_lossy()
            .into_owned()
    })
}

fn is_container(tree: &Tree) -> bool {
    let markers = [
        ".dockerenv",
        "run/.containerenv",
        ".singularity.d",
        "run/secrets/kubernetes.io",
        "run/systemd/container",
    ];
    markers.into_iter().any(|marker| tree.exists(marker))
}
