//! Rate limiting of the log lines that unauthenticated clients can cause.

use std::{
    num::NonZeroU32,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// The size of a burst, as a multiple of the lines per second.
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

    /// Returns `Some` if a line may be written now. The inner value is the number of lines that were
    /// suppressed since the last line, if any were.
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
