//! The threads on which CEL is compiled and evaluated, and the cost limit of one evaluation.
//!
//! Both steps recurse with stack frames of unknown size, and an evaluation can take a large part of a second,
//! so neither may run on a worker thread.
//!
//! The count is thread-local because the `cel` crate's functions are plain `fn`s without state.

use std::{cell::Cell, sync::LazyLock};

use cel::ExecutionError;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

const THREAD_NAME: &str = "cel";
/// The stack size. Only the part that is used takes memory, and `MAX_NESTING` needs a fraction of it.
const STACK_BYTES: usize = 32 << 20;
const MAX_THREADS: usize = 4;

/// A runtime that is used only for its blocking pool, whose threads start and stop on demand.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let mut pool = Builder::new_current_thread();
    pool.thread_name(THREAD_NAME).thread_stack_size(STACK_BYTES).max_blocking_threads(MAX_THREADS);
    pool.build().expect("a runtime with no drivers asks nothing of the system")
});

#[derive(Debug, thiserror::Error)]
#[error("the CEL interpreter failed")]
pub struct SandboxError;

/// Runs `work` on a CEL thread, where a panic affects nothing else. Dropping the future cancels work that has
/// not started.
pub async fn isolated<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, SandboxError> {
    AbortOnDropHandle::new(POOL.spawn_blocking(work)).await.map_err(|_| SandboxError)
}

pub(super) fn is_isolated() -> bool {
    std::thread::current().name() == Some(THREAD_NAME)
}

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
