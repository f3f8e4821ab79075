//! Shared by the unit tests.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
pub fn seeded() -> Config {
    Config { cases: 256, rng_seed: RngSeed::Fixed(0xACE), failure_persistence: None, ..Config::default() }
}

pub fn headers(lines: &[(&str, &str)]) -> http::HeaderMap {
    let value = |text: &str| http::HeaderValue::from_bytes(text.as_bytes()).unwrap();
    lines.iter().map(|(name, text)| (name.parse().unwrap(), value(text))).collect()
}
