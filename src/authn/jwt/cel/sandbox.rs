//! The threads on which CEL is compiled and evaluated.
//!
//! Both recurse, in frames of a size that we do not control, and an evaluation can take a good part of
//! a second. So neither may run on a reactor.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

const THREAD_NAME: &str = "cel";
/// Address space, of which only what is used is ever backed. `MAX_NESTING` needs a fraction of it.
const STACK_BYTES: usize = 32 << 20;
const MAX_THREADS: usize = 4;

/// A runtime of which only the blocking pool is used. Its threads come and go with the work.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let mut pool = Builder::new_current_thread();
    pool.thread_name(THREAD_NAME).thread_stack_size(STACK_BYTES).max_blocking_threads(MAX_THREADS);
    pool.build().expect("a runtime with no drivers asks nothing of the system")
});

#[derive(Debug, thiserror::Error)]
#[error("the CEL interpreter failed")]
pub struct SandboxError;

/// Runs `work` where a panic ends nothing else. Work that is still waiting is dropped with the future.
pub async fn isolated<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, SandboxError> {
    AbortOnDropHandle::new(POOL.spawn_blocking(work)).await.map_err(|_| SandboxError)
}

pub(super) fn is_isolated() -> bool {
    std::thread::current().name() == Some(THREAD_NAME)
}
