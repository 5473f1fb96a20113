//! One-sided calls from host threads: puts, gets, atomics, signals, waits, fence and quiet.

mod atomics;
mod constants;
mod deferred;
mod host_memory;
mod notify;
mod ordering;
mod route;
mod strided;
mod transfer;
mod wait;

use std::sync::{Arc, OnceLock};

pub use atomics::Signal;

use host_memory::HostRanges;
use symheap_transports::Atomic;
pub use wait::Watched;

pub use crate::cuda::transfers::Strided;
use crate::job::{Call, JobState, Result};
use crate::memory::Memory;

/// What host calls need of this PE's GPU, besides copies.
pub(crate) trait Kernels: Send + Sync {
    /// An atomic whose agent is the GPU. Returns the old value.
    ///
    /// # Safety
    /// `pe` must exist, and `address` must be an aligned word of the GPU heap.
    unsafe fn atomic(&self, call: Call, address: u64, atomic: Atomic, pe: u32) -> Result<u64>;

    /// Queues such an atomic behind the host's copies. Unless `result` is 0, the old value goes there.
    ///
    /// # Safety
    /// As [`Self::atomic`], and `result` must be GPU memory that stays valid until a quiet.
    unsafe fn start_atomic(
        &self,
        call: Call,
        address: u64,
        atomic: Atomic,
        pe: u32,
        result: u64,
    ) -> Result<()>;

    /// Whether [`Self::drain_ring`] would find nothing to complete or report. It takes no lock.
    fn is_idle(&self) -> bool;

    /// Starts what [`Self::drain_ring`] waits for, and returns whether that is done.
    fn has_landed(&self) -> bool;

    /// Completes every record that a kernel has finished writing.
    fn drain_ring(&self, call: Call) -> Result<()>;
}

/// A handle, which the layers that build on it clone.
#[derive(Clone)]
pub struct Rma {
    job: Arc<JobState>,
    memory: Arc<Memory>,
    host_ranges: HostRanges,
    deferred: Arc<deferred::Deferred>,
    /// Set when the GPU heap starts.
    pub(crate) kernels: Arc<OnceLock<Arc<dyn Kernels>>>,
}

impl Rma {
    pub(crate) fn new(memory: &Arc<Memory>) -> Self {
        Self {
            job: memory.job.clone(),
            memory: memory.clone(),
            host_ranges: HostRanges::find(memory),
            deferred: Arc::default(),
            kernels: Arc::default(),
        }
    }
}
