//! One reading of both clocks, so that all checks of a request agree on the time.

use std::time::{Duration, Instant};

use jiff::Timestamp;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For expiry, which others state in wall time.
    pub wall: Timestamp,
    /// For ages and durations, which must not jump.
    pub steady: Instant,
}

impl Now {
    pub fn read() -> Self {
        Self { wall: Timestamp::now(), steady: Instant::now() }
    }

    /// Zero if `moment` has passed.
    pub fn until(&self, moment: Timestamp) -> Duration {
        moment.duration_since(self.wall).try_into().unwrap_or_default()
    }
}
