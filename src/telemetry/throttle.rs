//! Keeping lines that strangers can cause from flooding the log.

use std::{
    num::NonZeroU32,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// Seconds' worth of lines that may come at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(10).expect("not zero");

pub struct LogThrottle {
    per_second: NonZeroU32,
    limiter: OnceLock<DefaultDirectRateLimiter>,
    suppressed: AtomicU64,
}

impl LogThrottle {
    pub const fn per_second(lines: u32) -> Self {
        let per_second = NonZeroU32::new(lines).expect("a throttle lets something through");
        Self { per_second, limiter: OnceLock::new(), suppressed: AtomicU64::new(0) }
    }

    /// Asks to write a line. `Some` if a line may be written. It holds how many were not since the last, if
    /// any.
    pub fn admit(&self) -> Option<Option<u64>> {
        let quota =
            Quota::per_second(self.per_second).allow_burst(self.per_second.saturating_mul(BURST_SECONDS));
        if self.limiter.get_or_init(|| RateLimiter::direct(quota)).check().is_err() {
            self.suppressed.fetch_add(1, Relaxed);
            return None;
        }
        Some(Some(self.suppressed.swap(0, Relaxed)).filter(|&count| count > 0))
    }
}
