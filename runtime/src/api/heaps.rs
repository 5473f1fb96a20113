//! Gives dropped arrays back to their heap, though a drop never waits.
//!
//! A drop only makes a note. The next allocation, which is collective anyway, frees the blocks
//! that every PE has dropped. So a peer's late put never lands in somebody else's array.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::collectives::Step;
use crate::error::{Call, Result};
use crate::heap::Heap;
use crate::phase::Phase;
use crate::runtime::Runtime;
use crate::trace;

/// One allocation.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub address: u64,
    heap: Heap,
    /// Its position among the job's allocations, which is the same on every PE.
    serial: u64,
}

#[derive(Default)]
pub(super) struct Heaps {
    /// Held for the whole of an allocation.
    next_serial: Mutex<u64>,
    /// For each heap, the address of each dropped block by its serial.
    dropped: [Mutex<BTreeMap<u64, u64>>; 2],
}

impl Heaps {
    fn dropped(&self, heap: Heap) -> MutexGuard<'_, BTreeMap<u64, u64>> {
        self.dropped[heap as usize]
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Collective. The block is zeroed on every PE before any returns.
    pub fn allocate(
        &self,
        runtime: &Runtime,
        call: Call,
        heap: Heap,
        size: u64,
        align: u64,
    ) -> Result<Block> {
        let _span = trace::call(call);
        // In a forked child the lock may be held for ever.
        runtime.check(call)?;
        let mut next_serial = self
            .next_serial
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let step = Step::Allocate {
            heap,
            size,
            align,
            zeroed: true,
        };
        let has_dropped = !self.dropped(heap).is_empty();
        runtime.quiet(call)?;
        if runtime.agree(call, step, has_dropped.into())? != 0 {
            self.reclaim(runtime, call, heap)?;
        }
        let address = runtime.allocate(call, heap, size, align, true)?;
        *next_serial += 1;
        Ok(Block {
            address,
            heap,
            serial: *next_serial,
        })
    }

    /// Collective. Two threads must not start it at once.
    pub fn start_gpu(&self, runtime: &Runtime, call: Call) -> Result<()> {
        let _span = trace::call(call);
        let _alone = self
            .next_serial
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        // PEs may come at very different times, and only start-up itself has a time limit.
        runtime.barrier_all(call)?;
        runtime.start_gpu(call)
    }

    pub fn release(&self, block: Block) {
        self.dropped(block.heap).insert(block.serial, block.address);
    }

    fn reclaim(&self, runtime: &Runtime, call: Call, heap: Heap) -> Result<()> {
        let mut common: Vec<u64> = self.dropped(heap).keys().copied().collect();
        let phase = Phase::new(&runtime.health, call, runtime.settings.timeout);
        for theirs in phase.gather("dropped arrays", &common)? {
            common.retain(|serial| theirs.binary_search(serial).is_ok());
        }
        if heap == Heap::Gpu && !common.is_empty() {
            // A kernel may outlive the borrow that its launch had.
            runtime.gpu(call)?.finish_kernels(call)?;
        }
        for serial in common {
            let address = self.dropped(heap).remove(&serial);
            address.map_or(Ok(()), |address| runtime.free(call, address))?;
        }
        Ok(())
    }
}
