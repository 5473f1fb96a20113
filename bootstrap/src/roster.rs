//! Which PE is on which host, and each PE's address for the job's other listeners.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::network::{Fingerprint, Host, Reach, choose_address};

/// What each PE tells all others once the tree stands.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub host: Host,
    /// Empty for a PE whose neighbours are all on its own host.
    pub reach: Reach,
}

pub(crate) struct Roster {
    /// In order of their lowest rank.
    host_names: Vec<String>,
    host_of: Vec<u32>,
    pub local_ranks: Vec<u32>,
    pub address: IpAddr,
}

impl Roster {
    /// The roster as PE `rank` sees it, from all PEs' entries in rank order.
    pub fn new(entries: impl IntoIterator<Item = Entry>, rank: u32) -> Self {
        let mut hosts: HashMap<Fingerprint, u32> = HashMap::new();
        let mut networks: HashMap<Fingerprint, usize> = HashMap::new();
        let (mut host_names, mut host_of, mut reaches) = (Vec::new(), Vec::new(), Vec::new());
        let mut my_network = 0;
        for (pe, Entry { host, reach }) in (0..).zip(entries) {
            host_of.push(*hosts.entry(host.identity).or_insert_with(|| {
                host_names.push(host.name);
                host_names.len() as u32 - 1
            }));
            let network = *networks.entry(host.network).or_insert_with(|| {
                reaches.push(Reach::default());
                reaches.len() - 1
            });
            reaches[network].add(reach);
            if pe == rank {
                my_network = network;
            }
        }
        let my_host = host_of[rank as usize];
        Self {
            local_ranks: (0..)
                .zip(&host_of)
                .filter(|&(_, &host)| host == my_host)
                .map(|(pe, _)| pe)
                .collect(),
            // Only a job on one host lists no addresses.
            address: choose_address(&reaches, my_network).unwrap_or(Ipv4Addr::LOCALHOST.into()),
            host_names,
            host_of,
        }
    }

    pub fn host_index(&self, rank: u32) -> Option<u32> {
        self.host_of.get(rank as usize).copied()
    }

    pub fn host_name(&self, rank: u32) -> Option<&str> {
        Some(&self.host_names[self.host_index(rank)? as usize])
    }
}
