//! What is known about one port.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::ibrc::verbs::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkLayer {
    InfiniBand,
    Ethernet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PortState {
    Down,
    /// The link is up, and no subnet manager has finished setting it up.
    Unmanaged,
    Active,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GidKind {
    InfiniBand,
    RoceV1,
    RoceV2,
}

/// One of a port's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gid {
    /// Its slot in the table, which differs between hosts and can change.
    pub index: u8,
    pub value: Ipv6Addr,
    pub kind: GidKind,
    /// Whether its interface belongs to another network namespace.
    pub foreign: bool,
}

impl Gid {
    /// `None` for an empty slot, and for one that an address vector has no room to name.
    pub(crate) fn from_entry(entry: &sys::ibv_gid_entry) -> Option<Self> {
        // SAFETY: any bytes are a valid GID.
        let value = Ipv6Addr::from(unsafe { entry.gid.raw });
        // An empty InfiniBand slot still has the subnet's prefix.
        let has_no_guid = entry.gid_type == sys::IBV_GID_TYPE_IB && value.to_bits() as u64 == 0;
        if value.is_unspecified() || has_no_guid {
            return None;
        }
        let interface = entry.ndev_ifindex;
        let mut name = [0; nix::libc::IF_NAMESIZE];
        // SAFETY: the buffer has the size that the call asks for.
        let found = unsafe { nix::libc::if_indextoname(interface, name.as_mut_ptr()) };
        Some(Self {
            index: entry.gid_index.try_into().ok()?,
            value,
            kind: match entry.gid_type {
                sys::IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
                sys::IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
                _ => GidKind::InfiniBand,
            },
            foreign: interface != 0 && found.is_null(),
        })
    }

    pub fn address(&self) -> IpAddr {
        self.value.to_canonical()
    }
}

/// The limits of a port's device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities {
    pub max_message: u32,
    pub max_queue_depth: u32,
    pub max_completions: u32,
    /// Reads and atomics in flight on one queue pair, as initiator and as target.
    pub max_reads_in_flight: u8,
    pub atomics: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub device: String,
    pub number: u8,
    pub link_layer: LinkLayer,
    pub state: PortState,
    /// In bytes.
    pub mtu: u32,
    /// In Mbit/s; 0 if unknown.
    pub rate: u32,
    pub lid: u16,
    /// The LID of the InfiniBand subnet manager; 0 if there is none.
    pub subnet_manager: u16,
    /// Whether InfiniBand packets need a global route header even within the subnet.
    pub grh_required: bool,
    pub gids: Vec<Gid>,
    /// Slot and value of each P_Key, with its membership bit.
    pub pkeys: Vec<(u16, u16)>,
    pub capabilities: Capabilities,
}

/// `mlx5_0:1`, as `SYMHEAP_HCA` spells it.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}:{}", self.device, self.number))
    }
}

impl Port {
    /// Everything that decides whom the port can talk to.
    pub fn describe(&self) -> String {
        let state = match self.state {
            PortState::Down => "down",
            PortState::Unmanaged => "waiting for a subnet manager",
            PortState::Active => "active",
        };
        let list = |what: &str, mut items: Vec<String>| {
            items.dedup();
            match items.is_empty() {
                true => format!("no {what}"),
                false => format!("{what} {}", items.join(" ")),
            }
        };
        let gids = self.gids.iter().map(|gid| gid.value.to_string());
        let pkeys = self.pkeys.iter().map(|(_, key)| format!("{key:#06x}"));
        format!(
            "{self} ({:?}, {state}, {}, {})",
            self.link_layer,
            list("GID", gids.collect()),
            list("P_Key", pkeys.collect()),
        )
    }
}
