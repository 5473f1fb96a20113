//! The GPU heap, and all that serves kernels. The only code that calls CUDA.
//!
//! No thread that a kernel waits for ever calls CUDA: the proxy and the transports see only
//! addresses. The calls here are made by the program's own threads.

mod bind;
mod command;
mod command_checks;
mod driver;
mod inquiry;
mod memory;
mod placement;
mod proxy_thread;
mod staging;
mod start;
pub(crate) mod trial;

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};

use symheap_kernels::layout::{DeviceState, GPU_ATOMICS, USES_RING};

use crate::engine::Counts;
use crate::error::{Call, ErrorKind, Result};
use crate::fabric::{Fabric, GpuCopy};
use crate::health::{Attempt, Health};
use crate::heap::Allocator;
use crate::place::Span;
use crate::runtime::Runtime;
use crate::waiting::Notice;
pub(crate) use bind::has_binders;
pub use bind::{Binder, Module, register_binder, unregister_binder};
use driver::{Context, Stream};
pub(crate) use driver::{has_current_context, usual_device};
pub(crate) use inquiry::Inquiry;
pub(crate) use placement::Registration;
pub use staging::Staging;

/// Copies to and from GPU memory, on a stream of its own that waits for none of the program's.
pub(crate) struct Copier {
    stream: Stream,
    health: Arc<Health>,
}

impl GpuCopy for Copier {
    unsafe fn copy(&self, call: Call, to: u64, from: u64, len: u64) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe { self.stream.copy(to, from, len) }.map_err(|error| self.error(call, error))
    }
}

impl Copier {
    pub fn is_device_memory(&self, address: u64) -> bool {
        self.stream.context().is_device_memory(address)
    }

    /// A trapped kernel fails every later CUDA call, so the job's own cause is the better one.
    fn error(&self, call: Call, error: driver::Error) -> crate::Error {
        proxy_thread::report_device_fault();
        self.health
            .check(call)
            .err()
            .unwrap_or_else(|| self.health.error(ErrorKind::Gpu, call, error))
    }
}

/// What kernels may be using.
struct Resources {
    heaps: placement::Heaps,
    _tables: memory::DeviceBuffer,
    _staging: memory::PinnedSegment,
    builtin: command::Builtin,
}

pub(crate) struct Gpu {
    /// The user's part of the heap.
    pub heap: Span,
    /// Where each PE's heap is mapped in this process, or 0.
    pub peer_heaps: Box<[u64]>,
    pub allocator: Mutex<Allocator>,
    pub registration: Registration,
    pub copier: Copier,
    pub state: DeviceState,
    /// Absent when mapped memory serves everything.
    pub fabric: Option<Fabric>,
    proxy: proxy_thread::ProxyThread,
    resources: ManuallyDrop<Resources>,
}

impl Gpu {
    pub fn is_in_host_memory(&self) -> bool {
        self.resources.heaps.is_in_host_memory()
    }

    pub fn gpus_do_atomics(&self) -> bool {
        self.state.flags & GPU_ATOMICS != 0
    }

    pub fn mapped_at(&self, offset: u64, pe: u32) -> Option<u64> {
        let base = self.peer_heaps[pe as usize];
        (base != 0).then(|| base + offset)
    }

    fn context(&self) -> &Context {
        self.copier.stream.context()
    }

    fn health(&self) -> &Health {
        &self.copier.health
    }

    /// # Safety
    /// The range must be GPU memory or pinned host memory that nothing else is using.
    pub unsafe fn zero(&self, call: Call, address: u64, len: u64) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { self.copier.stream.zero(address, len) }
            .map_err(|error| self.copier.error(call, error))
    }

    /// Completes every record that a kernel has finished writing.
    pub fn drain_ring(&self, call: Call) -> Result<()> {
        proxy_thread::report_device_fault();
        if self.state.flags & USES_RING != 0 {
            let tickets = self.proxy.request_drain();
            let awaited = || "its kernels' transfers to complete".into();
            self.health().wait(call, awaited, || {
                Ok(if self.proxy.completed() >= tickets {
                    Attempt::Done(())
                } else {
                    Attempt::Idle
                })
            })?;
        }
        self.health().check(call)
    }

    /// Checks that the program still uses this GPU, and binds the modules loaded since last time.
    pub fn at_collective(&self, call: Call) -> Result<()> {
        let fail = |detail: String| {
            self.health()
                .fail(self.health().error(ErrorKind::Gpu, call, detail))
        };
        let ours = self.context().device();
        if let Some(current) = driver::current_device().filter(|&current| current != ours) {
            return Err(fail(format!(
                "the current GPU is {current}, but the symmetric heap is on GPU {ours}. Choose the GPU once, before the first barrier or allocation"
            )));
        }
        bind::bind_waiting(self.context(), &self.state).map_err(fail)
    }

    /// Waits for the program's kernels, which may still be communicating.
    pub fn finish_kernels(&self, call: Call) -> Result<()> {
        let _notice = Notice::post(call, "the program's kernels to end");
        self.context()
            .synchronize()
            .map_err(|error| self.health().fail(self.copier.error(call, error)))
    }

    /// Makes waiting kernels trap.
    pub fn abort_kernels(&self) {
        self.proxy.abort_kernels();
    }

    /// After the job's last barrier.
    pub fn stop(&self) {
        bind::unbind_all(self.context());
        self.proxy.stop();
    }

    /// The records taken from the ring, and the work made of them. Known once stopped.
    pub fn proxy_counts(&self) -> (u64, Counts) {
        self.proxy.counts()
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if self.health().is_forked_child() {
            return;
        }
        self.proxy.abort_kernels();
        self.proxy.stop();
        self.fabric = None;
        // After a failure a kernel may still run, and freeing its memory would wait for it.
        if self.health().has_finished() {
            // SAFETY: this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.resources) };
        }
    }
}

impl Runtime {
    pub(crate) fn gpu(&self, call: Call) -> Result<&Gpu> {
        self.gpu.get().ok_or_else(|| {
            let detail = "the GPU heap has not started. Choose the GPU, and then call barrier_all or allocate GPU memory on every PE";
            self.health.error(ErrorKind::InvalidState, call, detail)
        })
    }

    pub fn gpu_has_started(&self) -> bool {
        self.gpu.get().is_some()
    }

    /// The ordinal and the context handle of the GPU that holds the heap.
    pub fn gpu_context(&self, call: Call) -> Result<(i32, *mut std::ffi::c_void)> {
        self.gpu(call)
            .map(|gpu| (gpu.context().device(), gpu.context().handle().cast()))
    }
}
