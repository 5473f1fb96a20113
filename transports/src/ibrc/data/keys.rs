//! The tables that turn regions into the addresses and keys which a NIC wants.

use serde::{Deserialize, Serialize};

use super::Workspace;
use crate::ibrc::Domain;
use crate::ibrc::startup::Queues;
use crate::ibrc::verbs::sys;
use crate::{Memory, RegionId, Remote};

/// A place in some PE's registered memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RemoteKey {
    pub address: u64,
    pub rkey: u32,
}

#[derive(Clone, Copy)]
pub struct LocalKey {
    pub lkey: u32,
    /// 0 for device memory, since it is the CPU that copies inline data.
    pub max_inline: u32,
}

pub struct Keys {
    /// By region, and last for unregistered memory.
    local: Box<[LocalKey; 257]>,
    /// By peer, then region.
    remote: Vec<RemoteKey>,
    regions: usize,
    /// By peer: somewhere valid for a write of no bytes.
    pub workspaces: Vec<RemoteKey>,
    /// Takes the old value of an atomic that nobody asked for.
    pub discard: sys::ibv_sge,
    pub max_inline: u32,
}

impl Keys {
    pub fn new(
        domain: &Domain,
        workspace: &Workspace,
        queues: &Queues,
        remote: Vec<RemoteKey>,
        workspaces: Vec<RemoteKey>,
    ) -> Self {
        let max_inline = queues.max_inline;
        let mut local = Box::new(
            [LocalKey {
                lkey: 0,
                max_inline,
            }; 257],
        );
        for (key, registered) in local.iter_mut().zip(&domain.regions) {
            key.lkey = registered.keys.as_ref().map_or(0, |keys| keys.lkey);
            if !matches!(registered.region.memory, Memory::Host) {
                key.max_inline = 0;
            }
        }
        Self {
            local,
            remote,
            regions: domain.regions.len(),
            workspaces,
            discard: workspace.discard(),
            max_inline,
        }
    }

    #[inline]
    pub fn local(&self, region: Option<RegionId>) -> LocalKey {
        self.local[region.map_or(256, usize::from)]
    }

    #[inline]
    pub fn remote(&self, peer: u32, place: Remote) -> RemoteKey {
        let start = self.remote[peer as usize * self.regions + usize::from(place.region)];
        RemoteKey {
            address: start.address.wrapping_add(place.offset),
            rkey: start.rkey,
        }
    }
}
