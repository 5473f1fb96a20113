//! Collectives on host memory, for teams and active sets, and distributed locks.
//!
//! Every collective opens with an [`exchange`] of messages, which compares what the members ask
//! for, and carries the data too unless there is much. More data then moves by puts and gets
//! between the members' own arrays, and more messages say when it has arrived.

mod accumulator;
mod area;
mod buffer;
mod call;
mod exchange;
mod lock;
mod mailbox;
mod movement;
mod queue;
mod reduce;
mod scan;
mod schedule;
mod transfer;

pub(crate) use area::internal_bytes;
pub(super) use area::{Area, RENDEZVOUS_WORDS};
pub(super) use call::CollectiveCall;
pub(super) use exchange::{copy, pieces};
pub(super) use lock::Locks;
pub(super) use mailbox::Mailbox;
pub use scan::Scan;
use symheap_kernels::layout::ReduceOp;

use super::teams::TEAM_WORLD;
use super::{Collectives, Element, Group, Kind, Signature, Step, element};
use crate::job::{Call, Result, trace};

impl Collectives {
    /// A quiet, then a sync.
    pub fn barrier(&self, call: Call, group: Group) -> Result<()> {
        let _span = trace::call(call);
        if self.is_world(group) {
            return self.barrier_all(call);
        }
        let mut collective = self.begin(call, group)?;
        self.rma.quiet(call)?;
        collective.open(Signature::new(Kind::Barrier, []))
    }

    /// Returns once every member has called it. The standard lets it leave puts incomplete, but
    /// then a program that forgets its quiet would work on one host and not on two.
    pub fn sync(&self, call: Call, group: Group) -> Result<()> {
        let _span = trace::call(call);
        let mut collective = self.begin(call, group)?;
        self.rma.quiet(call)?;
        collective.open(Signature::new(Kind::Sync, []))
    }

    /// A sync of the world that fails the job unless all PEs are at the same `step`. Returns the
    /// bits that all of them set.
    #[inline]
    pub fn agree(&self, call: Call, step: Step, bits: u64) -> Result<u64> {
        self.begin(call, Group::Team(TEAM_WORLD))?
            .common_bits(step.signature(), bits)
    }

    /// The length of an array.
    fn bytes(&self, call: Call, count: usize, size: usize) -> Result<usize> {
        count.checked_mul(size).ok_or_else(|| {
            self.job.invalid(
                call,
                format_args!(
                    "{count} elements of {size} bytes are more than memory holds; check the count"
                ),
            )
        })
    }

    fn arithmetic(&self, call: Call, element: Element, op: ReduceOp) -> Result<element::Combine> {
        element.combine(op).ok_or_else(|| {
            let detail =
                format_args!("there is no {op:?} reduction of {element:?} on this machine");
            self.job.invalid(call, detail)
        })
    }

    /// For algorithms that write some of dest before they have read all of source.
    fn check_apart(&self, call: Call, dest: (u64, usize), source: (u64, usize)) -> Result<()> {
        if !overlap(dest, source) {
            return Ok(());
        }
        let ((dest, dest_len), (source, source_len)) = (dest, source);
        let detail = format_args!(
            "dest ({dest_len} bytes at {dest:#x}) overlaps part of source ({source_len} bytes at {source:#x}). Use the same array for both, or arrays that lie apart"
        );
        Err(self.job.invalid(call, detail))
    }

    #[inline]
    fn is_mapped(&self, pe: u32) -> bool {
        self.memory.regions.host_heap.is_mapped(pe)
    }
}

/// Each is an address and a length.
fn overlap((a, a_len): (u64, usize), (b, b_len): (u64, usize)) -> bool {
    a < b + b_len as u64 && b < a + a_len as u64
}
