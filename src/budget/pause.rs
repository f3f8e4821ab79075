//! How many requests one holder may keep waiting at the apiserver by not reading.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Few beside the 49 seats that an apiserver gives its users by default, and enough for kubectl on a slow link.
const MAX_PAUSES: usize = 4;

/// The count of one holder's pauses.
#[derive(Default)]
pub(super) struct Pauses(AtomicUsize);

/// The right to leave one reply unread at the apiserver.
pub struct Pause(Arc<Pauses>);

impl Pauses {
    pub fn take(self: &Arc<Self>) -> Option<Pause> {
        let taken = self.0.fetch_update(Relaxed, Relaxed, |count| (count < MAX_PAUSES).then_some(count + 1));
        taken.ok().map(|_| Pause(self.clone()))
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}
