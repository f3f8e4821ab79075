//! The cost limit of one evaluation, counted in list items that are visited or built.
//!
//! The count is thread-local because the `cel` crate's functions are plain `fn`s without state.

use std::cell::Cell;

use cel::ExecutionError;

/// The maximum number of items in one evaluation. Kubernetes has the same limit, and charges at least as much
/// for an item.
const LIMIT: usize = 1_000_000;

thread_local! {
    /// The remaining cost, or `None` once the limit has been exceeded.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `work` with a new cost limit. Returns `None` if `work` exceeded the limit, even if an operator such
/// as `||` then ignored the error.
pub fn within<T>(work: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(Some(LIMIT));
    let result = work();
    LEFT.take().map(|_| result)
}

pub fn spend(items: usize) -> Result<(), ExecutionError> {
    LEFT.set(LEFT.get().and_then(|left| left.checked_sub(items)));
    LEFT.get().map(drop).ok_or_else(|| ExecutionError::function_error("budget", "overdrawn"))
}
