//! How a collective reaches the program's arrays, in host or GPU memory. Callers have checked them.

use symheap_kernels::layout::Command;

use super::{CollectiveCall, Group, Signature};
use crate::collective::teams::Members;
use crate::cuda::memory::MemoryKind;
use crate::job::Result;
use crate::memory::Place;
use crate::net::Mode;

/// Bytes for one member. `to` is a symmetric address.
#[derive(Clone, Copy)]
pub(super) struct Put {
    pub to: u64,
    pub from: u64,
    pub len: usize,
}

impl CollectiveCall<'_> {
    #[inline]
    pub(super) fn read(&self, source: u64, into: &mut [u8]) -> Result<()> {
        self.copy(into.as_mut_ptr() as u64, source, into.len())
    }

    #[inline]
    pub(super) fn write(&self, dest: u64, data: &[u8]) -> Result<()> {
        self.copy(dest, data.as_ptr() as u64, data.len())
    }

    pub(super) fn read_strided(
        &self,
        source: u64,
        stride: isize,
        size: usize,
        into: &mut [u8],
    ) -> Result<()> {
        if stride == 1 || size == 0 {
            return self.read(source, into);
        }
        (0..)
            .zip(into.chunks_mut(size))
            .try_for_each(|(index, element)| {
                self.read(source + index * stride as u64 * size as u64, element)
            })
    }

    pub(super) fn write_strided(
        &self,
        dest: u64,
        stride: isize,
        size: usize,
        data: &[u8],
    ) -> Result<()> {
        if stride == 1 || size == 0 {
            return self.write(dest, data);
        }
        (0..)
            .zip(data.chunks(size))
            .try_for_each(|(index, element)| {
                self.write(dest + index * stride as u64 * size as u64, element)
            })
    }

    #[inline]
    pub(super) fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        if len == 0 || to == from {
            return Ok(());
        }
        // SAFETY: each side is a slice, or an array that was found to be symmetric, or one that the
        // caller of a collective on any memory vouches for.
        unsafe {
            self.parts
                .memory
                .copy_local(self.call, to, from, len as u64)
        }
        .map_err(|error| self.parts.job.fail(error))
    }

    /// Lets `start` begin puts and gets, and returns once those of all members are complete. The
    /// others are waiting, so an error is the job's.
    pub(super) fn transfer(&self, start: impl FnOnce(&Members) -> Result<()>) -> Result<()> {
        self.complete(start(&self.members))?;
        self.sync()
    }

    /// Waits for this member's puts and gets, given the outcome of starting them.
    fn complete(&self, started: Result<()>) -> Result<()> {
        let Self { parts, call, .. } = *self;
        let started = started.map_err(|error| parts.job.fail(error));
        // After a failure too, as it makes the link let go of the arrays.
        let completed = parts.rma.quiet(call);
        started.and(completed)
    }

    /// Gives `start` each other member's put and PE. This member's own comes last, so that it copies
    /// while the network works.
    fn start_puts(
        &self,
        put_for: impl Fn(u32) -> Option<Put>,
        mut start: impl FnMut(Put, u32) -> Result<()>,
    ) -> Result<()> {
        (self.members.staggered()).try_for_each(|index| match put_for(index) {
            None => Ok(()),
            Some(put) if index == self.members.my_index => self.copy(put.to, put.from, put.len),
            Some(put) => start(put, self.members.pe(index)),
        })
    }

    /// Does each member's put, with an empty message behind it for every other member that gets one.
    /// Returns when they are complete.
    pub(super) fn deliver(&self, put_for: impl Fn(u32) -> Option<Put>) -> Result<()> {
        let Self { parts, call, .. } = *self;
        let announce = |pe| self.partner(pe).send(0, |_| Ok(()));
        let mut after_quiet = Vec::new();
        let started = self.start_puts(put_for, |Put { to, from, len }, pe| {
            // SAFETY: the caller has checked the arrays, and `complete` follows.
            if unsafe { parts.rma.put_before_notify(call, to, from, len as u64, pe) }? {
                return announce(pe);
            }
            after_quiet.push(pe);
            Ok(())
        });
        self.complete(started)?;
        after_quiet.into_iter().try_for_each(announce)
    }

    /// Waits for what the other members that are `senders` have delivered.
    pub(super) fn accept(&self, senders: impl Fn(u32) -> bool) -> Result<()> {
        (self.members.staggered())
            .filter(|&index| index != self.members.my_index && senders(index))
            .try_for_each(|index| self.partner(self.members.pe(index)).receive(0, |_| Ok(())))
    }

    /// Each member that is one of `senders` puts to all. Returns when this member has its data.
    pub(super) fn put_to_all(
        &self,
        senders: impl Fn(u32) -> bool,
        put_for: impl Fn(u32) -> Put,
    ) -> Result<()> {
        let Self { parts, call, .. } = *self;
        let sends = senders(self.members.my_index);
        let put_for = |index| sends.then(|| put_for(index));
        if !self.is_all_mapped() {
            self.deliver(put_for)?;
            return self.accept(senders);
        }
        // Trips cost little here, and a sync has fewer messages.
        self.transfer(|_| {
            self.start_puts(put_for, |Put { to, from, len }, pe| {
                // SAFETY: the caller has checked the arrays, and `transfer` ends with a quiet.
                unsafe { (parts.rma).put(call, to, from, len as u64, pe as i32, Mode::NonBlocking) }
            })
        })
    }

    /// Whether the built-in kernel should do the work. It knows only teams.
    #[inline]
    pub(super) fn runs_on_gpu(&self, dest: u64, len: usize) -> bool {
        let parts = self.parts;
        parts.device.gpu_has_started()
            && len > 0
            && matches!(self.group, Some(Group::Team(_)))
            && (parts.memory.find(dest, 1))
                .map_or_else(|| MemoryKind::at(dest).is_on_gpu(), Place::is_in_gpu_heap)
    }

    /// Compares the members' calls first: one whose `dest` is in host memory launches no kernel.
    pub(super) fn run_kernel(
        &mut self,
        signature: Signature,
        command: Command,
        count: usize,
        size: usize,
    ) -> Result<()> {
        let Self {
            parts,
            call,
            group: Some(Group::Team(team)),
            ..
        } = *self
        else {
            unreachable!("`runs_on_gpu` admits only teams")
        };
        let command = Command {
            team,
            count: count as u64,
            element_size: size as u32,
            ..command
        };
        let launch = parts.check_collective(call, &command)?;
        self.open(signature.on_gpu())?;
        // SAFETY: the arrays have been checked, and this waits for the kernel.
        unsafe { parts.run_on_gpu(call, &launch) }.map_err(|error| parts.job.fail(error))
    }
}
