//! One-sided communication over a symmetric heap, from Rust programs and from their CUDA kernels.
//!
//! A job is a set of processes, its PEs, that `symheap run`, `srun` or `mpirun` starts. They
//! allocate [`Array`]s together, and each may then read and write the others' copies, with no
//! call on the other side. The semantics are those of OpenSHMEM 1.5.
//!
//! ```
//! use symheap::Signal;
//!
//! fn main() -> symheap::Result<()> {
//!     let world = symheap::init()?;
//!     let next = (world.my_pe() + 1) % world.n_pes();
//!     let (inbox, flags) = (world.alloc::<f64>(3)?, world.alloc::<u64>(1)?);
//!     let arrived = flags.atomic(0)?;
//!
//!     inbox.put_signal(&[1.0, 2.0, 3.0], &arrived, Signal::Set(1), next)?;
//!     arrived.wait_until(|flag| flag == 1)?;
//!     assert_eq!(inbox.to_vec()?, [1.0, 2.0, 3.0]);
//!     world.finalize()
//! }
//! ```
//!
//! | To | See |
//! |---|---|
//! | join and leave the job, allocate, order and complete puts | [`init`], [`World`] |
//! | put and get | [`Slice`]; [`Scope`] to overlap them |
//! | use atomics, signals and waits | [`Atomic`] |
//! | take turns | [`Lock`] |
//! | run collectives | [`Team`] |
//! | launch kernels that communicate | [`Gpu`], [`Stream`] |
//! | test with several PEs | [`testing`] |
//!
//! A call that is *collective* must be made by every PE, in the same order. Once the job has
//! failed, every call that communicates returns the cause, and every wait ends with it.

#[warn(missing_docs)]
mod api;
mod atomics;
mod backoff;
mod causes;
mod collectives;
mod cores;
mod diagnosis;
mod engine;
mod error;
mod fabric;
mod gpu;
mod health;
mod heap;
mod host;
mod log;
mod ordering;
mod phase;
mod place;
mod reporter;
mod rma;
mod route;
mod runtime;
mod settings;
mod strided;
mod teams;
mod trace;
mod waiting;
mod watch;

pub use api::{
    Array, Atomic, Comparison, Destination, Device, Gpu, Host, Lock, Memory, Number, Reduction,
    Scope, Signal, Slice, Source, Stream, Team, Word, World, init, testing,
};
pub use error::{Error, ErrorKind, Result};
// Their types are in our signatures, so programs need these very versions.
pub use {bytemuck, cudarc, half};

/// For symheap's own crates. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use symheap_bootstrap::{Source, UniqueId, before_exit};
    pub use symheap_kernels::layout;
    pub use symheap_transports::{Atomic, AtomicOp, Width};

    pub use crate::api::fail_job;
    pub use crate::atomics::Signal;
    pub use crate::collectives::{Element, Group};
    pub use crate::error::Call;
    pub use crate::gpu::{Binder, Module, register_binder, unregister_binder};
    pub use crate::heap::Heap;
    pub use crate::place::{Place, Space, Strided};
    pub use crate::runtime::{InitOptions, Mode, Runtime, VERSION, early_error, unique_id};
    pub use crate::teams::{
        SplitError, TEAM_INVALID, TEAM_NODE, TEAM_SHARED, TEAM_WORLD, TeamConfig,
    };
    pub use crate::trace::journal;
    pub use crate::watch::Watched;
    pub use symheap_kernels::layout::ReduceOp;

    pub mod diagnosis {
        pub use crate::causes::name_hosts;
        pub use crate::diagnosis::{
            Host, Path, Placement, Reach, Report, examine_job, examine_trees, has_gpu,
        };
    }

    pub mod settings {
        pub use crate::settings::{
            MAX_HEAP_SIZE, Setting, Settings, TABLE, TRACE_DIR, format_size, listing, misspellings,
            parse_size,
        };
    }

    /// For its benchmark.
    pub mod proxy {
        pub use crate::engine::{Proxy, ProxyMemory, Sender};
        pub use crate::gpu::Staging;
    }
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Config::default()
    }
}
