//! Tests of the parts together. Jobs of real processes are in the workspace's `tests`.

mod parsers;
mod scale;
mod simulation;
mod strangers;
mod threads;
mod tree;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
pub(crate) fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..Config::default()
    }
}
