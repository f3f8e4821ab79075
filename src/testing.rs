//! Shared by the unit tests.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
pub fn seeded() -> Config {
    Config { cases: 256, rng_seed: RngSeed::Fixed(0xACE), failure_persistence: None, ..Config::default() }
}
