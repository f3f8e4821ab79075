//! How many requests one holder may keep at the apiserver by reading slowly, or not at all.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::Semaphore;

/// Few beside the 49 seats that an apiserver gives its users by default, and enough for kubectl on a slow link.
const MAX_PAUSES: usize = 4;

/// How many of a holder's lists are sent on at once, at most. That is half of those seats.
const MAX_LISTS: usize = 24;
/// How much of the budget there must be for each of them. An unread one holds about a quarter of this.
const BUDGET_FOR_EACH_LIST: usize = 5 << 20;

/// One holder's pauses, and their turns to list.
pub(super) struct Pauses {
    taken: AtomicUsize,
    pub lists: Arc<Semaphore>,
}

/// The right to leave one reply unread at the apiserver.
pub struct Pause(Arc<Pauses>);

impl Pauses {
    pub fn new(budget_bytes: usize) -> Self {
        let lists = Semaphore::new((budget_bytes / BUDGET_FOR_EACH_LIST).clamp(1, MAX_LISTS));
        Self { taken: AtomicUsize::new(0), lists: Arc::new(lists) }
    }

    pub fn take(self: &Arc<Self>) -> Option<Pause> {
        let taken =
            self.taken.fetch_update(Relaxed, Relaxed, |count| (count < MAX_PAUSES).then_some(count + 1));
        taken.ok().map(|_| Pause(self.clone()))
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}
