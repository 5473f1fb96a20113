//! What the host's collectives send: notifications, and the puts that those follow.

use symheap_transports::{Atomic, AtomicOp, Operation, Width, cpu};

use super::Rma;
use super::route::Route;
use crate::job::{Call, Result, trace};
use crate::memory::Place;
use crate::net::{Buffer, Mode};

impl Rma {
    /// Starts a put. True if the next notification to `pe` follows it, and false if the two take
    /// different paths, so that only a quiet orders them.
    ///
    /// # Safety
    /// As [`Self::put`], without blocking.
    pub(crate) unsafe fn put_before_notify(
        &self,
        call: Call,
        dest: u64,
        source: u64,
        len: u64,
        pe: u32,
    ) -> Result<bool> {
        let Some((place, _)) = self.check_transfer(call, dest, source, len, pe as i32)? else {
            return Ok(true);
        };
        let on_cpu = !place.is_in_gpu_heap() && !self.is_on_gpu(source);
        if on_cpu
            && !self.memory.regions.host_heap.is_mapped(pe)
            && let Route::Net(fabric, to, source) = self.route(place, pe, source, len)
        {
            let _span = trace::transfer(call, pe as i32, len);
            // SAFETY: the target is checked, and the caller vouches for the source.
            fabric.issue(|queue| unsafe { queue.hold_write(call, pe, to, source, len) })?;
            return Ok(true);
        }
        // SAFETY: the caller vouches for the source.
        unsafe { self.put(call, dest, source, len, pe as i32, Mode::NonBlocking) }?;
        Ok(on_cpu && place.mapped(pe).is_some())
    }

    /// Copies `data` (to, from, length), and then changes the word `flag` from `old`
    /// to `new`, behind one doorbell. No later quiet waits for it, since the peer's answer shows
    /// that it has arrived.
    ///
    /// # Safety
    /// `pe` must exist, and all places must lie in the host heap's internal area. The source must
    /// not change before that answer.
    pub(crate) unsafe fn notify_at(
        &self,
        call: Call,
        pe: u32,
        data: Option<(Place<'_>, Place<'_>, u64)>,
        flag: Place<'_>,
        old: u64,
        new: u64,
    ) -> Result<()> {
        let (to, from, len) = data.unwrap_or((flag, flag, 0));
        // SAFETY: the caller vouches for the places.
        unsafe {
            if let Some((to, flag)) = to.for_cpu(pe).zip(flag.for_cpu(pe)) {
                cpu::copy(to, from.address(), len as usize);
                cpu::store(flag, new, 8);
                return Ok(());
            }
            let (fabric, to) = to.on_net();
            // A NIC keeps an atomic behind a write at no cost, but not always a second write.
            let update = match fabric.properties.atomics {
                true => Operation::Atomic {
                    atomic: Atomic {
                        op: AtomicOp::Add,
                        width: Width::Bits64,
                        operand: new.wrapping_sub(old),
                        compare: 0,
                    },
                    result: None,
                },
                false => Operation::Store { value: new, len: 8 },
            };
            let source = Buffer {
                address: from.address(),
                region: Some(from.on_net().1.region),
                gpu: None,
            };
            let then = Some((update, flag.on_net().1));
            fabric.issue_untracked(|queue| {
                queue.write(call, pe, to, source, len, then, Mode::NonBlocking)
            })
        }
    }
}
