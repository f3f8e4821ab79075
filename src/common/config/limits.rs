//! The `limits` section of the config file.

use std::{num::NonZeroU32, time::Duration};

use serde::Deserialize;

use super::values::{duration, duration_or_zero, within};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Limits {
    #[serde(deserialize_with = "within::<_, 1, 1_000_000>")]
    pub max_connections: usize,
    #[serde(deserialize_with = "within::<_, 1, 1_000_000>")]
    pub max_streams: usize,
    #[serde(rename = "memoryBudgetMiB", deserialize_with = "within::<_, 16, 1_000_000>")]
    pub memory_budget_mib: usize,
    /// The upper bound is the apiserver's own limit of 1 MiB.
    #[serde(deserialize_with = "within::<_, { 8 << 10 }, { 1 << 20 }>")]
    pub max_header_bytes: usize,
    #[serde(deserialize_with = "duration")]
    pub handshake_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub header_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub idle_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub response_timeout: Duration,
    #[serde(deserialize_with = "within::<_, 1, 64>")]
    pub scrypt_concurrency: usize,
    #[serde(deserialize_with = "within::<_, 0, 10_000>")]
    pub scrypt_queue: usize,
    pub requests_per_second_per_user: Option<NonZeroU32>,
    pub burst_per_user: Option<NonZeroU32>,
    #[serde(deserialize_with = "duration")]
    pub max_cache_age: Duration,
    #[serde(deserialize_with = "duration")]
    pub exec_timeout: Duration,
    #[serde(deserialize_with = "duration_or_zero")]
    pub shutdown_delay: Duration,
    #[serde(deserialize_with = "duration_or_zero")]
    pub drain_timeout: Duration,
    /// How long an exec, attach, port-forward or log stream may continue after the JWT that opened it has
    /// expired.
    #[serde(deserialize_with = "duration_or_zero")]
    pub jwt_grace_period: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: 16_384,
            max_streams: 16_384,
            // Together with the allocator's overhead and other bounded uses of memory, such as scrypt, this
            // keeps the process under 512 MiB.
            memory_budget_mib: 288,
            max_header_bytes: 256 << 10,
            handshake_timeout: Duration::from_secs(10),
            header_timeout: Duration::from_secs(10),
            // This is longer than client-go's 90 s, so that the client closes an idle connection first.
            idle_timeout: Duration::from_secs(120),
            // This is longer than the apiserver's 60 s, so that the apiserver's own timeout response arrives
            // first.
            response_timeout: Duration::from_secs(75),
            scrypt_concurrency: 2,
            scrypt_queue: 64,
            requests_per_second_per_user: None,
            burst_per_user: None,
            max_cache_age: Duration::from_secs(300),
            exec_timeout: Duration::from_secs(30),
            // These two add up to less than a pod's default termination grace period of 30 s.
            shutdown_delay: Duration::from_secs(5),
            drain_timeout: Duration::from_secs(20),
            jwt_grace_period: Duration::from_hours(12),
        }
    }
}
