//! GPU-initiated one-sided communication over a symmetric heap.

mod atomics;
mod backoff;
mod collectives;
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
mod rma;
mod runtime;
mod settings;
mod teams;

pub use error::{Error, ErrorKind, Result};

/// For symheap's own crates. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use symheap_bootstrap::{Source, UniqueId};
    pub use symheap_kernels::layout;
    pub use symheap_transports::{Atomic, AtomicOp, Width};

    pub use crate::atomics::Signal;
    pub use crate::collectives::{Element, Group};
    pub use crate::error::Call;
    pub use crate::gpu::{Binder, Module, register_binder, unregister_binder};
    pub use crate::heap::Heap;
    pub use crate::ordering::Watched;
    pub use crate::place::{Place, Space};
    pub use crate::rma::Strided;
    pub use crate::runtime::{InitOptions, Mode, Runtime, VERSION, early_error, unique_id};
    pub use crate::teams::{
        SplitError, TEAM_INVALID, TEAM_NODE, TEAM_SHARED, TEAM_WORLD, TeamConfig,
    };
    pub use symheap_kernels::layout::ReduceOp;

    pub mod settings {
        pub use crate::settings::{Setting, Settings, TABLE, listing, misspellings};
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
