//! Collectives on host memory, for teams and active sets, and distributed locks.
//!
//! Every collective opens with the same exchange ([`meeting`]), which compares what the members
//! ask for, and carries the data too if there is little. More data then moves by puts and gets
//! between the members' own buffers, and a second exchange closes the call.

mod element;
mod lock;
#[cfg(target_arch = "x86_64")]
mod long_double;
mod mailbox;
mod meeting;
mod movement;
mod reduce;
mod schedule;
mod signature;
mod stall;
mod step;
mod transfer;

pub use element::Element;
pub(crate) use lock::Locks;
pub(crate) use mailbox::internal_bytes;
pub(crate) use meeting::{Channels, Meeting};
pub(crate) use signature::{Kind, Signature};
pub(crate) use step::Step;

use crate::error::{Call, Result};
use crate::place::Place;
use crate::runtime::Runtime;
use crate::teams::TEAM_WORLD;
use crate::trace;

/// The PEs that take part in a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Team(i32),
    /// The deprecated form. Its `pSync` and `pWrk` are not needed.
    ActiveSet {
        start: i32,
        log_stride: i32,
        size: i32,
    },
}

impl Runtime {
    /// A quiet, then a sync.
    pub fn barrier(&self, call: Call, group: Group) -> Result<()> {
        let _span = trace::call(call);
        let mut meeting = self.meet(call, group)?;
        if meeting.is_world() {
            drop(meeting);
            return self.barrier_all(call);
        }
        self.quiet(call)?;
        meeting.open(Signature::new(Kind::Barrier, []))
    }

    /// Returns once every member has called it.
    pub fn sync(&self, call: Call, group: Group) -> Result<()> {
        let _span = trace::call(call);
        self.meet(call, group)?.open(Signature::new(Kind::Sync, []))
    }

    /// A sync of the world that fails the job unless all PEs are at the same `step`. Returns the
    /// bits that all of them set.
    #[inline]
    pub(crate) fn agree(&self, call: Call, step: Step, bits: u64) -> Result<u64> {
        self.meet(call, Group::Team(TEAM_WORLD))?
            .common_bits(step.signature(), bits)
    }

    /// The length of an array.
    fn bytes(&self, call: Call, count: usize, size: usize) -> Result<usize> {
        count.checked_mul(size).ok_or_else(|| {
            self.invalid(
                call,
                format_args!(
                    "{count} elements of {size} bytes are more than memory holds; check the count"
                ),
            )
        })
    }

    /// Checks a symmetric array. An empty one has no place, and may be null.
    fn array(&self, call: Call, address: u64, len: usize) -> Result<Option<Place>> {
        (len > 0)
            .then(|| self.locate(call, address, len as u64))
            .transpose()
    }

    /// As [`Self::array`], for one that is only read. A constant has no place: peers cannot reach it.
    fn source(&self, call: Call, address: u64, len: usize) -> Result<Option<Place>> {
        match self.find(address, len as u64) {
            Some(place) => Ok((len > 0).then_some(place)),
            None if self.is_constant(address, len as u64) => Ok(None),
            None => self.array(call, address, len),
        }
    }
}
