//! How large a heap is when no setting says.

use super::HEAP_ALIGN;

pub(crate) const DEFAULT: u64 = 1 << 30;
const LEAST_DEFAULT: u64 = 64 << 20;

/// The default for a heap that takes its memory at once, where `sharers` PEs draw on `memory` bytes.
pub(crate) fn committed_default(memory: u64, sharers: usize) -> u64 {
    let share = memory / 8 / sharers as u64;
    (share - share % HEAP_ALIGN).clamp(LEAST_DEFAULT, DEFAULT)
}

pub(crate) fn host_memory() -> u64 {
    nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |info| info.ram_total())
}

/// The user's part of a heap, for a size that was asked for.
pub(crate) fn rounded(size: u64) -> u64 {
    size.max(1).next_multiple_of(4096)
}
