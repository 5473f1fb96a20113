//! Moves bytes between the registered regions of symheap PEs.
//!
//! A transport gives each PE one [`Endpoint`], which serves the PE's regions to
//! its peers, and some [`Link`]s, through which the PE reaches theirs. Nothing
//! here knows of CUDA or of launchers: memory is an address or a dma-buf, and
//! start-up talks through an [`Exchange`].
//!
//! This crate is internal to symheap, and any release may change it.

pub mod background;
pub mod cpu;
mod error;
mod exchange;
pub mod ibrc;
mod link;
mod region;
mod request;
pub mod shm;
pub mod tcp;
#[cfg(test)]
pub mod testing;

pub use error::Error;
pub use exchange::{Exchange, FailureSink};
pub use link::{Connected, Endpoint, Limits, Link};
pub use region::{Memory, Region, RegionId};
pub use request::{Atomic, AtomicOp, Local, Operation, Remote, Width, WorkRequest};
