//! Atomics and signals from host threads.
//!
//! NIC, CPU and GPU atomics are not atomic against each other, so for each region and width the
//! whole job uses one agent, for local callers too.

use symheap_kernels::layout::SignalOp;
use symheap_transports::{Atomic, AtomicOp, Operation, Width, cpu};

use crate::error::{Call, Result};
use crate::place::{Place, Space};
use crate::runtime::{Mode, Runtime};
use crate::trace;

/// An update of a symmetric 8-byte word that tells a peer that data has arrived.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub address: u64,
    pub op: SignalOp,
    pub value: u64,
}

impl Signal {
    fn addition(self) -> Atomic {
        Atomic {
            op: AtomicOp::Add,
            width: Width::Bits64,
            operand: self.value,
            compare: 0,
        }
    }
}

/// Who performs an atomic.
enum Agent {
    /// This CPU, at this address.
    Cpu(u64),
    /// A kernel of ours.
    Gpu,
    /// The target's NIC or progress thread.
    Fabric,
}

impl Runtime {
    /// Returns the word's old value if `fetch`. Otherwise the result means nothing, and the
    /// operation is complete only after a quiet.
    #[inline(always)]
    pub fn atomic(
        &self,
        call: Call,
        dest: u64,
        atomic: Atomic,
        pe: i32,
        fetch: bool,
    ) -> Result<u64> {
        match self.atomic_on_mapped(dest, atomic, pe) {
            Some(old) => Ok(old),
            None => self.atomic_checked(call, dest, atomic, pe, fetch),
        }
    }

    /// Does the atomic if it is one instruction of this CPU. As [`Self::put_word`], it calls nothing.
    #[inline(always)]
    pub fn atomic_on_mapped(&self, dest: u64, atomic: Atomic, pe: i32) -> Option<u64> {
        let size = atomic.width.bytes();
        let word = self.direct(dest, size, pe)?;
        // SAFETY: the word is mapped and aligned, and CPUs are its agent.
        let apply = || unsafe { cpu::atomic(word, atomic) };
        (dest & (size - 1) == 0 && !self.host.fabric.nic_atomics).then(apply)
    }

    #[inline(never)]
    fn atomic_checked(
        &self,
        call: Call,
        dest: u64,
        atomic: Atomic,
        pe: i32,
        fetch: bool,
    ) -> Result<u64> {
        let _span = trace::transfer(call, pe, atomic.width.bytes());
        self.health.check(call)?;
        let pe = self.check_pe(call, pe)?;
        let place = self.locate_word(call, dest, atomic.width.bytes())?;
        // SAFETY: the PE and the word are checked.
        unsafe { self.atomic_at(call, place, atomic, pe, fetch) }
    }

    /// # Safety
    /// `pe` must exist, and `place` must be an aligned word in its region.
    pub unsafe fn atomic_at(
        &self,
        call: Call,
        place: Place,
        atomic: Atomic,
        pe: u32,
        fetch: bool,
    ) -> Result<u64> {
        // SAFETY: the caller vouches for the word.
        unsafe {
            match self.agent(place, atomic.width, pe) {
                Agent::Cpu(word) => Ok(cpu::atomic(word, atomic)),
                Agent::Gpu => self.gpu(call)?.atomic(call, place.offset, atomic, pe),
                Agent::Fabric => self.fabric(place.space).issue(|lane| {
                    // A peer that is also mapped could be reached next by a plain store.
                    lane.atomic(
                        call,
                        pe,
                        place.remote(),
                        atomic,
                        fetch || self.reachable_at(place, pe).is_some(),
                    )
                }),
            }
        }
    }

    /// Updates a signal, after this PE's earlier puts to `pe`.
    pub fn signal(&self, call: Call, signal: Signal, pe: i32) -> Result<()> {
        // SAFETY: an empty put reads nothing.
        unsafe { self.put_signal(call, 0, 0, 0, signal, pe, Mode::Blocking) }
    }

    /// A put, and then a signal that is never seen before the data.
    ///
    /// # Safety
    /// As [`Self::put`].
    #[allow(clippy::too_many_arguments, reason = "those of put, and the signal")]
    pub unsafe fn put_signal(
        &self,
        call: Call,
        dest: u64,
        source: u64,
        len: u64,
        signal: Signal,
        pe: i32,
        mode: Mode,
    ) -> Result<()> {
        let _span = trace::transfer(call, pe, len);
        let data = self
            .check_transfer(call, dest, source, len, pe)?
            .map(|(place, _)| place);
        let flag = self.locate_word(call, signal.address, 8)?;
        let pe = pe as u32;
        let through_fabric = |place| self.reachable_at(place, pe).is_none();
        let on_gpu = |place: Place| place.space == Space::GpuHeap;
        // SAFETY: the targets are checked, and the caller vouches for the source.
        unsafe {
            if through_fabric(flag)
                && data.is_none_or(|data| through_fabric(data) && on_gpu(data) == on_gpu(flag))
            {
                let update = match signal.op {
                    SignalOp::Set => Operation::Store {
                        value: signal.value,
                        len: 8,
                    },
                    SignalOp::Add => Operation::Atomic {
                        atomic: signal.addition(),
                        result: None,
                    },
                };
                let (target, source) = (data.unwrap_or(flag), self.buffer(flag.space, source, len));
                return self.fabric(flag.space).issue(|lane| {
                    lane.write(
                        call,
                        pe,
                        target.remote(),
                        source,
                        len,
                        Some((update, flag.remote())),
                        mode,
                    )
                });
            }
            if let Some(data) = data {
                self.put_at(call, data, source, len, pe, mode)?;
            }
            self.fence(call)?;
            match signal.op {
                SignalOp::Set => self.put_at(
                    call,
                    flag,
                    &raw const signal.value as u64,
                    8,
                    pe,
                    Mode::Blocking,
                ),
                SignalOp::Add => self
                    .atomic_at(call, flag, signal.addition(), pe, false)
                    .map(drop),
            }
        }
    }

    fn agent(&self, place: Place, width: Width, pe: u32) -> Agent {
        if place.space == Space::GpuHeap && self.gpu.get().is_some_and(|gpu| gpu.gpus_do_atomics())
        {
            return Agent::Gpu;
        }
        match self.mapped_at(place, pe) {
            Some(word) if width == Width::Bits32 || !self.fabric(place.space).nic_atomics => {
                Agent::Cpu(word)
            }
            _ => Agent::Fabric,
        }
    }
}
