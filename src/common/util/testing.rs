//! Helpers that the unit tests share.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

/// The same cases on every run.
pub fn seeded() -> Config {
    Config { cases: 256, rng_seed: RngSeed::Fixed(0xACE), failure_persistence: None, ..Config::default() }
}

pub fn headers(lines: &[(&str, &str)]) -> http::HeaderMap {
    let value = |text: &str| http::HeaderValue::from_bytes(text.as_bytes()).unwrap();
    lines.iter().map(|(name, text)| (name.parse().unwrap(), value(text))).collect()
}

/// Any JSON, with keys that Rancher's objects use.
pub fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,24}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            ("Items|metadata|name|username", inner).prop_map(|(key, value)| json!({key: value})),
        ]
    })
}

/// Waits until `condition` holds, and fails after `seconds` of a paused clock.
pub async fn eventually(seconds: u64, what: &str, condition: impl Fn() -> bool) {
    let deadline = tokio::time::Instant::now() + std::time::Duration::from_secs(seconds);
    while !condition() {
        assert!(tokio::time::Instant::now() < deadline, "this did not happen within {seconds} s: {what}");
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}
