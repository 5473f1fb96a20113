//! Fence, quiet, and the world's barrier.

use std::sync::atomic::{Ordering, fence};

use crate::collectives::Step;
use crate::error::{Call, Result};
use crate::runtime::Runtime;
use crate::{gpu, trace};

impl Runtime {
    /// Orders this PE's earlier puts and atomics before its later ones, for each target.
    #[inline]
    pub fn fence(&self, call: Call) -> Result<()> {
        // Pairs with the acquiring load of a peer that waits for a later store.
        fence(Ordering::Release);
        if !self.health.runs_on_cpu_alone() || self.host.fabric.is_dirty() {
            self.fence_fabrics(call)
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn fence_fabrics(&self, call: Call) -> Result<()> {
        let _span = trace::call(call);
        self.health.check(call)?;
        let gpu_started = self.gpu.get().is_some();
        for fabric in self.fabrics().filter(|fabric| fabric.is_dirty()) {
            // A queue orders only its own requests. Where a target has a second path, wait. With a
            // GPU every target has one, and otherwise those that are mapped.
            let neighbours = self.node_pes().iter().copied();
            let mapped = neighbours.filter(|&pe| self.host.peer_heaps[pe as usize] != 0);
            fabric.issue(|lane| match gpu_started {
                true => lane.quiet(call),
                false => lane.fence(call, mapped),
            })?;
        }
        Ok(())
    }

    /// Completes all that this PE has issued, from the host and from kernels that have ended.
    #[inline]
    pub fn quiet(&self, call: Call) -> Result<()> {
        if !self.health.runs_on_cpu_alone() || self.host.fabric.is_dirty() {
            self.quiet_fabrics(call)?;
        }
        // Empties the store buffer, so that no later load overtakes a put to mapped memory.
        // Pairs with the same fence on a peer.
        fence(Ordering::SeqCst);
        Ok(())
    }

    #[inline(never)]
    fn quiet_fabrics(&self, call: Call) -> Result<()> {
        let _span = trace::call(call);
        self.health
            .check(call)
            .inspect_err(|_| self.abandon_requests())?;
        self.fabrics()
            .try_for_each(|fabric| fabric.quiet(call))
            .inspect_err(|_| self.abandon_requests())?;
        self.gpu.get().map_or(Ok(()), |gpu| gpu.drain_ring(call))
    }

    /// Collective: a quiet, and then a wait for all PEs.
    #[inline]
    pub fn barrier_all(&self, call: Call) -> Result<()> {
        let _span = trace::call(call);
        self.world_barrier(call, Step::Barrier)
    }

    /// A barrier that also compares `step`. The GPU starts here once every PE has a context.
    pub(crate) fn world_barrier(&self, call: Call, step: Step) -> Result<()> {
        self.quiet(call)?;
        if let Some(gpu) = self.gpu.get() {
            gpu.at_collective(call)?;
        }
        let could_start = self.gpu_expected
            && step == Step::Barrier
            && self.gpu.get().is_none()
            && gpu::has_current_context();
        if self.agree(call, step, could_start.into())? & 1 != 0 {
            self.start_gpu(call)?;
        }
        Ok(())
    }
}
