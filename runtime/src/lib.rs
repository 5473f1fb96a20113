//! GPU-initiated one-sided communication over a symmetric heap.
