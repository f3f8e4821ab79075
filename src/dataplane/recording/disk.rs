//! Running blocking work on the recordings' volume, which may hang.

use std::{io, sync::Arc, time::Duration};

use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

/// How long to wait for the disk.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// How many blocking threads a hung volume can occupy. DNS lookups use the same thread pool.
const MAX_THREADS: usize = 16;

/// A limit on the concurrent blocking work for one volume.
#[derive(Clone)]
pub(super) struct Disk(Arc<Semaphore>);

impl Disk {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_THREADS)))
    }

    /// Returns a disk that never answers.
    #[cfg(test)]
    pub fn hung() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }

    /// Runs `work` on a blocking thread. Returns `None` if the runtime is shutting down.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let thread = self.0.clone().acquire_owned().await.ok()?;
        let running = spawn_blocking(move || {
            let _thread = thread;
            work()
        });
        running.await.ok()
    }

    /// Runs `work` like [`Self::run`], but stops waiting after [`TIMEOUT`].
    pub async fn attempt<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let done = timeout(TIMEOUT, self.run(work)).await.ok().flatten();
        done.unwrap_or_else(|| Err(io::Error::other("the disk does not answer")))
    }
}
