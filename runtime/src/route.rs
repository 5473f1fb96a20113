//! Which path reaches a place or a local buffer: this CPU, a CUDA copy, or a fabric.

use symheap_transports::{RegionId, Remote, cpu};

use crate::engine::ProxyMemory;
use crate::error::{Call, Result};
use crate::fabric::{Buffer, Fabric, GpuCopy};
use crate::host;
use crate::place::{Place, Space};
use crate::runtime::Runtime;

impl Place {
    pub(crate) fn remote(self) -> Remote {
        let region = match self.space {
            Space::HostHeap => host::HEAP,
            Space::Statics => host::STATICS,
            Space::GpuHeap => ProxyMemory::HEAP,
        };
        Remote {
            region,
            offset: self.offset,
        }
    }
}

impl Runtime {
    /// Copies between two ranges of this process, each in host or GPU memory.
    ///
    /// # Safety
    /// Both must be valid.
    pub unsafe fn copy_local(&self, call: Call, to: u64, from: u64, len: u64) -> Result<()> {
        // SAFETY: the caller vouches for the ranges, and the CPU touches only host memory.
        unsafe {
            match self.copier_for(to).or_else(|| self.copier_for(from)) {
                Some(copier) => return copier.copy(call, to, from, len),
                None => cpu::copy(to, from, len as usize),
            }
        }
        Ok(())
    }

    /// Where `pe`'s copy of `place` is in this process, in host or GPU memory.
    pub(crate) fn reachable_at(&self, place: Place, pe: u32) -> Option<u64> {
        match place.space {
            Space::GpuHeap => self.gpu.get()?.mapped_at(place.offset, pe),
            _ => self.mapped_at(place, pe),
        }
    }

    /// How to copy what is at `address`, if the CPU may not.
    pub(crate) fn copier_for(&self, address: u64) -> Option<&dyn GpuCopy> {
        let gpu = self.gpu.get()?;
        let on_gpu = match self.find(address, 1) {
            Some(place) => place.space == Space::GpuHeap && !gpu.is_in_host_memory(),
            None => gpu.copier.is_device_memory(address),
        };
        on_gpu.then_some(&gpu.copier)
    }

    /// The local side of a transfer through the fabric of `target`.
    pub(crate) fn buffer(&self, target: Space, address: u64, len: u64) -> Buffer<'_> {
        let same_fabric =
            |place: &Place| (place.space == Space::GpuHeap) == (target == Space::GpuHeap);
        let region: Option<RegionId> = self
            .find(address, len)
            .filter(same_fabric)
            // Where the target does the work, it must have the buffer mapped.
            .filter(|place| !(place.space == Space::Statics && self.host.is_one_host))
            .map(|place| place.remote().region);
        Buffer {
            address,
            region,
            gpu: self.copier_for(address),
        }
    }

    /// The fabric that serves `space`, for a PE or an operation that mapped memory does not.
    pub(crate) fn fabric(&self, space: Space) -> &Fabric {
        match space {
            Space::GpuHeap => self
                .gpu
                .get()
                .and_then(|gpu| gpu.fabric.as_ref())
                .expect("a GPU heap has a fabric unless mapped memory serves everything"),
            _ => &self.host.fabric,
        }
    }

    #[inline]
    pub(crate) fn fabrics(&self) -> impl Iterator<Item = &Fabric> {
        std::iter::once(&self.host.fabric).chain(self.gpu.get().and_then(|gpu| gpu.fabric.as_ref()))
    }
}
