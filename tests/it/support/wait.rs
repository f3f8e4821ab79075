//! Waiting on conditions.

use std::{
    fmt::Debug,
    sync::LazyLock,
    time::{Duration, Instant},
};

/// The longest wait. The default is generous, because the value only bounds a failure, and no test asserts how
/// fast anything is. Set `ACE_TEST_TIMEOUT` to a number of seconds to see a failure sooner.
pub static TIMEOUT: LazyLock<Duration> = LazyLock::new(|| {
    let seconds =
        std::env::var("ACE_TEST_TIMEOUT").map_or(90, |text| text.parse().expect("ACE_TEST_TIMEOUT"));
    Duration::from_secs(seconds)
});

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_eq(what, &mut condition, true);
}

/// Polls until `observe` gives `expected`; a failure shows the last thing it gave.
#[track_caller]
pub fn eventually_eq<T: Debug + PartialEq<U>, U: Debug>(
    what: &str,
    mut observe: impl FnMut() -> T,
    expected: U,
) {
    let start = Instant::now();
    loop {
        let seen = observe();
        if seen == expected {
            return;
        }
        assert!(start.elapsed() < *TIMEOUT, "never happened: {what}; wanted {expected:?}, last saw {seen:?}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// How often a test of promptness repeats each revocation. The proxy's fallback sweep comes every 30 s,
/// so it could not end this many rounds within `TIMEOUT`.
pub const ROUNDS: usize = 5;
