//! Whether a peer runs this PE's executable. If not, the two share the heaps but no static data.
//!
//! Each PE leaves its fingerprint at the end of its host heap's segment. Few programs ask,
//! so it is read on demand and start-up exchanges nothing.

use crate::error::{Call, Result};
use crate::place::{Place, Space};
use crate::runtime::{Mode, Runtime};

/// The room for the fingerprint: a cache line.
pub(super) const ROOM: u64 = 64;

impl Runtime {
    /// `shmem_addr_accessible`: whether `address` names an object that `pe` has too.
    pub fn is_accessible(&self, call: Call, address: u64, pe: i32) -> Result<bool> {
        self.check(call)?;
        if pe as u32 >= self.n_pes {
            return Ok(false);
        }
        match self.find(address, 1).map(|place| place.space) {
            Some(Space::HostHeap | Space::GpuHeap) => Ok(true),
            None if !self.is_constant(address, 1) => Ok(false),
            _ => Ok(self.fingerprint(call, pe as u32)? == self.fingerprint(call, self.pe)?),
        }
    }

    fn fingerprint(&self, call: Call, pe: u32) -> Result<u64> {
        let place = Place {
            space: Space::HostHeap,
            offset: self.host.fingerprint_offset,
        };
        let mut found = 0u64;
        // SAFETY: every PE's segment has that word, and the get is done with `found` on return.
        unsafe { self.get_at(call, &raw mut found as u64, place, 8, pe, Mode::Blocking)? };
        Ok(found)
    }
}
