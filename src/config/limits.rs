//! The `limits` section.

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
    /// The apiserver takes no more than 1 MiB.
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
    /// How long an exec, an attach, a port-forward or a log may go on after the JWT that opened it has expired.
    #[serde(deserialize_with = "duration_or_zero")]
    pub jwt_grace_period: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: 16_384,
            max_streams: 16_384,
            // With what the allocator keeps, and all else that callers can fill, such as scrypt, that is under 512 MiB.
            memory_budget_mib: 288,
            max_header_bytes: 256 << 10,
            handshake_timeout: Duration::from_secs(10),
            header_timeout: Duration::from_secs(10),
            // Above client-go's 90 s, so that the client is the one to close.
            idle_timeout: Duration::from_secs(120),
            // Above the apiserver's 60 s, so that its own answer arrives first.
            response_timeout: Duration::from_secs(75),
            scrypt_concurrency: 2,
            scrypt_queue: 64,
            requests_per_second_per_user: None,
            burst_per_user: None,
            max_cache_age: Duration::from_secs(300),
            exec_timeout: Duration::from_secs(30),
            // Together under a pod's default grace period of 30 s.
            shutdown_delay: Duration::from_secs(5),
            drain_timeout: Duration::from_secs(20),
            jwt_grace_period: Duration::from_hours(12),
        }
    }
}
