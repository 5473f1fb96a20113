//! The symmetric heaps: their size, and collective allocation in them.

mod allocator;
mod collective;
pub(crate) mod size;

pub(crate) use allocator::Allocator;

/// Which symmetric heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Heap {
    Host,
    Gpu,
}

impl Heap {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Gpu => "GPU",
        }
    }
}

/// Heaps start at a multiple of this on every PE, which makes it the GPU heap's largest alignment.
pub(crate) const HEAP_ALIGN: u64 = 2 << 20;

/// The start of a host heap of `size` bytes is a multiple of this. It costs only address space.
pub(crate) fn host_heap_align(size: u64) -> u64 {
    size.clamp(HEAP_ALIGN, 1 << 30).next_power_of_two()
}
