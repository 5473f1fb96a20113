//! Allocation. All PEs first compare what they ask for, so their allocators never diverge.

use super::Runtime;
use crate::collective::Step;
use crate::job::settings::format_size;
use crate::job::settings::heap_size::{HEAP_ALIGN, host_heap_align};
use crate::job::{Call, Error, ErrorKind, Result, Setup, trace};
use crate::memory::{Heap, Place, Refusal};

impl Runtime {
    /// Collective. A full heap is [`ErrorKind::OutOfMemory`] on every PE, and is logged.
    pub fn allocate(
        &self,
        call: Call,
        heap: Heap,
        size: u64,
        align: u64,
        zeroed: bool,
    ) -> Result<u64> {
        let _span = trace::call(call);
        self.collectives.world_barrier(
            call,
            Step::Allocate {
                heap,
                size,
                align,
                zeroed,
            },
        )?;
        let most = match heap {
            Heap::Host => host_heap_align(self.memory.space(call, heap)?.capacity.bytes),
            Heap::Gpu => HEAP_ALIGN,
        };
        if !align.is_power_of_two() || align > most {
            return Err(self.job.invalid(
                call,
                format_args!("alignment {align} is not a power of two of at most {most}"),
            ));
        }
        if heap == Heap::Gpu {
            self.collectives.start_gpu(call)?;
        }
        let base = self.memory.heap(call, heap)?.start;
        let touched = self.memory.space(call, heap)?.allocator.touched();
        let offset = self.take_block(call, heap, size, align)?;
        if zeroed {
            // Host memory that was never handed out is zero, and costs nothing while untouched.
            let len = if heap == Heap::Host {
                size.min(touched.saturating_sub(offset))
            } else {
                size
            };
            self.zero(call, heap, base + offset, len)
                .map_err(|error| self.job.fail(error))?;
            self.collectives.barrier_all(call)?;
        }
        Ok(base + offset)
    }

    /// Collective. Keeps the contents; if the heap is full, the old block stays as it was.
    pub fn reallocate(&self, call: Call, address: u64, size: u64) -> Result<u64> {
        let _span = trace::call(call);
        let (heap, offset, old_size) = self.block_at(call, address)?;
        self.collectives
            .world_barrier(call, Step::Reallocate { heap, offset, size })?;
        let mut space = self.memory.space(call, heap)?;
        if space.allocator.resize(offset, size) {
            return Ok(address);
        }
        let is_last = space.can_grow_behind(offset + old_size);
        drop(space);
        if is_last && self.grow(call, heap, offset.saturating_add(size))?.is_ok() {
            assert!(
                self.memory
                    .space(call, heap)?
                    .allocator
                    .resize(offset, size)
            );
            return Ok(address);
        }
        let moved = address - offset + self.take_block(call, heap, size, 1)?;
        self.memory.space(call, heap)?.allocator.free(offset);
        // SAFETY: both blocks lie in the heap; a block moves only to grow, and the new one was
        // taken while the old was in use, so they do not overlap.
        unsafe { self.memory.copy_local(call, moved, address, old_size) }
            .map_err(|error| self.job.fail(error))?;
        self.collectives.barrier_all(call)?;
        Ok(moved)
    }

    /// Collective.
    pub fn free(&self, call: Call, address: u64) -> Result<()> {
        let _span = trace::call(call);
        let (heap, offset, _) = self.block_at(call, address)?;
        self.collectives
            .world_barrier(call, Step::Free { heap, offset })?;
        self.memory.space(call, heap)?.allocator.free(offset);
        Ok(())
    }

    /// Collective, since the heap grows if it has no room.
    fn take_block(&self, call: Call, heap: Heap, size: u64, align: u64) -> Result<u64> {
        loop {
            let mut space = self.memory.space(call, heap)?;
            if let Some(offset) = space.allocate(size, align) {
                return Ok(offset);
            }
            let end = space
                .tail()
                .next_multiple_of(align)
                .saturating_add(size.max(1));
            drop(space);
            self.grow(call, heap, end)?.map_err(|why| {
                let (heap, rounded) = (heap.region(), format_size(size));
                self.refuse(
                    call,
                    format!("the {heap} cannot hold {size} more bytes ({rounded}): {why}"),
                )
            })?;
        }
    }

    fn grow(&self, call: Call, heap: Heap, end: u64) -> Result<Result<(), Refusal>> {
        let outcome = self
            .memory
            .grow(&Setup::without_deadline(&self.job, call), heap, end)?;
        if heap == Heap::Gpu {
            self.show_kernels_the_heap(call)?;
        }
        Ok(outcome)
    }

    /// Collective, since a peer may pass a new address to one of this PE's running kernels.
    pub(super) fn show_kernels_the_heap(&self, call: Call) -> Result<()> {
        (self.device.update_kernel_tables(call)).map_err(|error| self.job.fail(error))?;
        self.collectives.barrier_all(call)
    }

    /// The heap, offset and length of the block that starts at `address`.
    fn block_at(&self, call: Call, address: u64) -> Result<(Heap, u64, u64)> {
        self.job.check(call)?;
        let heap = if self
            .memory
            .find(address, 1)
            .is_some_and(Place::is_in_gpu_heap)
        {
            Heap::Gpu
        } else {
            Heap::Host
        };
        let offset = address.wrapping_sub(self.memory.heap(call, heap)?.start);
        let length = self.memory.space(call, heap)?.allocator.length_of(offset);
        // The others would wait for this PE for ever, so the error is the job's.
        let length = length.ok_or_else(|| {
            self.job.fail(self.job.invalid(
                call,
                format_args!("{address:#x} is not the start of a live symmetric allocation"),
            ))
        })?;
        Ok((heap, offset, length))
    }

    fn zero(&self, call: Call, heap: Heap, address: u64, len: u64) -> Result<()> {
        // SAFETY: the range is a block that has just been allocated, which nobody else uses yet.
        unsafe {
            match heap {
                Heap::Host => std::ptr::write_bytes(address as *mut u8, 0, len as usize),
                Heap::Gpu => self.memory.gpu(call)?.copier.zero(call, address, len)?,
            }
        }
        Ok(())
    }

    /// The error that every PE gets when there is no memory. One of them logs it.
    pub(super) fn refuse(&self, call: Call, detail: String) -> Error {
        if self.job.pe == 0 {
            symheap_log::warn!("{call}: {detail}");
        }
        self.job.error(ErrorKind::OutOfMemory, call, detail)
    }
}
