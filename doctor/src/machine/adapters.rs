//! RDMA devices and their ports.

use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

use super::pci::{self, PciDevice};
use crate::tree::{Files, Tree, Unread, in_parallel, number};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adapter {
    pub name: String,
    /// Absent for a software device.
    pub pci: Option<PciDevice>,
    /// The kernel driver of its device.
    pub driver: Option<String>,
    /// The `uverbsN` that serves it.
    pub verbs_node: Option<String>,
    pub firmware: Result<String, Unread>,
    pub ports: Vec<Port>,
}

/// Texts are sysfs's, without their leading number, and empty if they could not be read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    /// Such as `mlx5_0:1`.
    pub name: String,
    /// Such as `ACTIVE`.
    pub state: Result<String, Unread>,
    pub physical_state: String,
    pub rate: String,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: String,
    pub is_iwarp: bool,
    pub sm_lid: Option<u64>,
    /// The slots that are in use.
    pub gids: Result<Vec<Gid>, Unread>,
    pub pkeys: Vec<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gid {
    pub index: u32,
    pub value: u128,
    /// Such as `RoCE v2`.
    pub kind: Option<String>,
    pub interface: Option<String>,
    /// Whether that interface is in this network namespace.
    pub interface_is_visible: bool,
    pub mtu: Option<u64>,
}

impl Gid {
    pub fn is_link_local(&self) -> bool {
        Ipv6Addr::from(self.value).is_unicast_link_local()
    }

    pub fn is_ipv4(&self) -> bool {
        Ipv6Addr::from(self.value).to_ipv4_mapped().is_some()
    }

    pub fn address(&self) -> String {
        Ipv6Addr::from(self.value).to_canonical().to_string()
    }
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state
            .as_ref()
            .is_ok_and(|state| state.starts_with("ACTIVE"))
    }

    pub fn is_infiniband(&self) -> bool {
        self.link_layer.eq_ignore_ascii_case("InfiniBand")
            || self.link_layer.eq_ignore_ascii_case("IB")
    }

    pub fn is_roce(&self) -> bool {
        self.link_layer.eq_ignore_ascii_case("Ethernet") && !self.is_iwarp
    }

    /// On RoCE, the GIDs that a queue pair of this process can use.
    pub fn usable_gids(&self) -> impl Iterator<Item = &Gid> {
        self.gids
            .iter()
            .flatten()
            .filter(|gid| gid.interface_is_visible)
    }

    /// On InfiniBand: the subnet prefix and the port's GUID.
    pub fn prefix_and_guid(&self) -> Option<(u64, u64)> {
        let gid = self.gids.iter().flatten().find(|gid| gid.index == 0)?;
        Some(((gid.value >> 64) as u64, gid.value as u64))
    }
}

pub(super) fn read(tree: &Tree) -> Vec<Adapter> {
    let nodes: Vec<String> = tree
        .list("sys/class/infiniband_verbs")
        .into_iter()
        .filter(|name| name.starts_with("uverbs"))
        .collect();
    let served = in_parallel(&nodes, |node| {
        tree.text(format!("sys/class/infiniband_verbs/{node}/ibdev"))
            .ok()
    });
    in_parallel(&tree.list("sys/class/infiniband"), |name| {
        let directory = format!("sys/class/infiniband/{name}");
        let driver = format!("{directory}/device/driver");
        let by_name = nodes
            .iter()
            .zip(&served)
            .find(|(_, served)| served.as_ref() == Some(name))
            .map(|(node, _)| node.clone());
        let is_iwarp = tree
            .text(format!("{directory}/node_type"))
            .is_ok_and(|kind| kind.contains("RNIC"));
        Adapter {
            name: name.clone(),
            pci: pci::device(tree, &format!("{directory}/device")),
            driver: tree
                .guard(move |files| Ok(files.link_name(&driver)))
                .ok()
                .flatten(),
            verbs_node: by_name.or_else(|| {
                tree.list(format!("{directory}/device/infiniband_verbs"))
                    .into_iter()
                    .next()
            }),
            ports: in_parallel(&tree.list(format!("{directory}/ports")), |port| {
                read_port(
                    tree,
                    format!("{directory}/ports/{port}"),
                    format!("{name}:{port}"),
                    is_iwarp,
                )
            }),
            firmware: tree.text(format!("{directory}/fw_ver")),
        }
    })
}

fn read_port(tree: &Tree, directory: String, name: String, is_iwarp: bool) -> Port {
    // Once the adapter has stalled, each further question would only stall too.
    let mut stalled = false;
    let mut ask = |file: &str| {
        let answer = if stalled {
            Err(Unread::Stalled)
        } else {
            tree.text(format!("{directory}/{file}"))
        };
        stalled = answer == Err(Unread::Stalled);
        answer.map(|text| {
            text.split_once(": ")
                .map_or(text.as_str(), |(_, word)| word)
                .to_owned()
        })
    };
    let link_layer = ask("link_layer").unwrap_or_default();
    let state = ask("state").map(|state| state.to_ascii_uppercase());
    let [physical_state, rate, sm_lid] =
        ["phys_state", "rate", "sm_lid"].map(|file| ask(file).unwrap_or_default());
    let tables = if stalled {
        Err(Unread::Stalled)
    } else {
        tree.guard(move |files| Ok((gids(files, &directory), pkeys(files, &directory))))
    };
    let (gids, pkeys) = match tables {
        Ok((gids, pkeys)) => (gids, pkeys),
        Err(unread) => (Err(unread), Vec::new()),
    };
    let state = if stalled { Err(Unread::Stalled) } else { state };
    Port {
        name,
        state,
        physical_state,
        rate,
        link_layer,
        is_iwarp,
        sm_lid: number(&sm_lid),
        gids,
        pkeys,
    }
}

fn gids(files: &Files, port: &str) -> Result<Vec<Gid>, Unread> {
    let slots = files.list(&format!("{port}/gids"));
    let gid = |slot: &String| {
        let value = u128::from_str_radix(
            &files
                .text(&format!("{port}/gids/{slot}"))
                .ok()?
                .replace(':', ""),
            16,
        )
        .ok()?;
        // An empty slot is zero or, on some adapters, the default prefix alone.
        if value == 0 || value == 0xfe80 << 112 {
            return None;
        }
        let attribute = |name| {
            files
                .text(&format!("{port}/gid_attrs/{name}/{slot}"))
                .ok()
                .filter(|text| !text.is_empty())
        };
        let interface = attribute("ndevs");
        let directory = interface
            .as_ref()
            .map(|interface| format!("sys/class/net/{interface}"));
        Some(Gid {
            index: slot.parse().ok()?,
            value,
            kind: attribute("types"),
            interface,
            interface_is_visible: directory
                .as_ref()
                .is_some_and(|directory| files.resolve(directory).is_ok()),
            mtu: directory
                .and_then(|directory| number(&files.text(&format!("{directory}/mtu")).ok()?)),
        })
    };
    if slots.is_empty() {
        Err(Unread::Absent)
    } else {
        Ok(slots.iter().filter_map(gid).collect())
    }
}

fn pkeys(files: &Files, port: &str) -> Vec<u16> {
    let pkey = |slot: String| {
        u16::try_from(number(&files.text(&format!("{port}/pkeys/{slot}")).ok()?)?).ok()
    };
    files
        .list(&format!("{port}/pkeys"))
        .into_iter()
        .filter_map(pkey)
        .filter(|pkey| pkey & 0x7fff != 0)
        .collect()
}
