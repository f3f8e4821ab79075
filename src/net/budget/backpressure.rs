//! Limits on how many apiserver seats one owner can hold by reading slowly or not at all.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::Semaphore;

/// This is few compared with the 49 seats that an apiserver gives its users by default, and enough for
/// kubectl on a slow link.
const MAX_PERMITS: usize = 4;

/// The maximum number of an owner's list requests that are forwarded at once, which is half of those seats.
const MAX_LISTS: usize = 24;
/// The part of the budget that each concurrent list requires. An unread list holds about a quarter of this.
const BUDGET_FOR_EACH_LIST: usize = 5 << 20;

/// One owner's backpressure permits and list permits.
pub(super) struct BackpressurePermits {
    taken: AtomicUsize,
    pub lists: Arc<Semaphore>,
}

/// A permit to stop reading one response from the apiserver while the caller is not reading.
pub struct BackpressurePermit(Arc<BackpressurePermits>);

impl BackpressurePermits {
    pub fn new(budget_bytes: usize) -> Self {
        let lists = Semaphore::new((budget_bytes / BUDGET_FOR_EACH_LIST).clamp(1, MAX_LISTS));
        Self { taken: AtomicUsize::new(0), lists: Arc::new(lists) }
    }

    pub fn take(self: &Arc<Self>) -> Option<BackpressurePermit> {
        let taken =
            self.taken.fetch_update(Relaxed, Relaxed, |count| (count < MAX_PERMITS).then_some(count + 1));
        taken.ok().map(|_| BackpressurePermit(self.clone()))
    }
}

impl Drop for BackpressurePermit {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}
