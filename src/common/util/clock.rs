//! Reading the clocks, and parsing timestamps.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use jiff::{Timestamp, fmt::temporal::Pieces};
use tokio::time::Instant;

/// One reading of both clocks, so that all checks of a request use the same time.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The wall clock, for expiry times that other systems set.
    pub wall: Timestamp,
    /// The monotonic clock, for ages and durations.
    pub steady: Instant,
}

impl Now {
    pub fn read() -> Self {
        Self { wall: Timestamp::now(), steady: Instant::now() }
    }

    /// Returns the time until `moment`, or zero if `moment` has passed.
    pub fn until(&self, moment: Timestamp) -> Duration {
        moment.duration_since(self.wall).try_into().unwrap_or_default()
    }
}

/// The time at which a recurring task last ran.
///
/// All instances compare equal, so that this bookkeeping does not affect the equality of the struct that
/// holds it.
#[derive(Debug, Default)]
pub struct LastRun {
    unix_millis: AtomicI64,
}

impl LastRun {
    /// Runs `task` if more than `interval` has passed since the last run. If `task` returns false, the run
    /// does not count and the next call tries again.
    pub fn run_if_due(&self, interval: Duration, now: Timestamp, task: impl FnOnce() -> bool) {
        let elapsed = now.as_millisecond().abs_diff(self.unix_millis.load(Relaxed));
        if Duration::from_millis(elapsed) > interval && task() {
            self.unix_millis.store(now.as_millisecond(), Relaxed);
        }
    }
}

impl PartialEq for LastRun {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Parses RFC 3339, and none of the looser ISO 8601 forms that Go would refuse.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let bytes = text.as_bytes();
    let has_zone = matches!(bytes, [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _]);
    if !has_zone || bytes.get(10) != Some(&b'T') || bytes.get(16) != Some(&b':') {
        return None;
    }
    // The last day of 9999, which customarily means "never", is just past jiff's range.
    text.parse().ok().or_else(|| (Pieces::parse(text).ok()?.date().year() == 9999).then_some(Timestamp::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_rfc_3339() {
        for good in ["2030-01-02T03:04:05Z", "2030-01-02T03:04:05.123+02:00", "9999-12-31T23:59:59Z"] {
            assert!(parse_time(good).unwrap() > "2030-01-01T00:00:00Z".parse().unwrap(), "{good}");
        }
        for bad in ["2030-01-02", "2030-01-02 03:04:05Z", "2030-01-02T03:04Z", "2030-01-02T03:04:05", "never"]
        {
            assert_eq!(parse_time(bad), None, "{bad}");
        }
    }
}
