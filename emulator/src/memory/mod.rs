//! The unified address space.
//!
//! An address of GPU memory is a range that the CPU may not touch. The bytes live in a second,
//! hidden mapping, which kernels and copies use. Pinned and managed memory have one mapping.

pub mod allocate;
pub mod buffer;
pub mod pages;
pub mod region;
pub mod share;
pub mod space;
pub mod storage;
pub mod virtual_memory;
pub mod watch;
