//! A limit on the work of one evaluation, counted in list items visited or built.
//!
//! The crate's functions are plain `fn`s with no state, so the count is the thread's.

use std::cell::Cell;

use cel::ExecutionError;

/// The most items that one evaluation may handle. Kubernetes' limit has the same figure, and charges at least
/// as much for an item.
const LIMIT: usize = 1_000_000;

thread_local! {
    /// `None` once overdrawn.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `work` on a fresh budget. `None` if `work` overdrew, even if it went on to swallow the error, as `||`
/// can.
pub fn within<T>(work: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(Some(LIMIT));
    let result = work();
    LEFT.take().map(|_| result)
}

pub fn spend(items: usize) -> Result<(), ExecutionError> {
    LEFT.set(LEFT.get().and_then(|left| left.checked_sub(items)));
    LEFT.get().map(drop).ok_or_else(|| ExecutionError::function_error("budget", "overdrawn"))
}
