//! Waiting on conditions.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

/// The longest wait. It is generous, because it only bounds a failure: no test asserts how fast anything is.
pub const PATIENCE: Duration = Duration::from_secs(90);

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
        assert!(start.elapsed() < PATIENCE, "never happened: {what}; wanted {expected:?}, last saw {seen:?}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// How often a test of promptness repeats each revocation. The proxy's fallback sweep comes every 30 s,
/// so it could not end this many rounds within `PATIENCE`.
pub const ROUNDS: usize = 5;
