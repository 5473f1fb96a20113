//! Host names for the tree's messages.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use crate::error::name_pe;
use crate::roster::Roster;

/// A PE knows its neighbours' hosts from the start, and everyone's once the job has formed.
#[derive(Clone, Default)]
pub(crate) struct Names {
    pub nearby: BTreeMap<u32, String>,
    pub roster: Arc<OnceLock<Roster>>,
}

impl Names {
    pub fn pe(&self, rank: u32) -> String {
        let listed = || self.roster.get()?.host_name(rank);
        name_pe(
            rank,
            self.nearby.get(&rank).map(String::as_str).or_else(listed),
        )
    }
}
