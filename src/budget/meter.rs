//! The bytes that are held. Every request writes these counts, so they take no lock.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// The bytes of one holder, or of all strangers.
pub(super) type Share = Arc<AtomicUsize>;

#[derive(Default)]
pub(super) struct Meter {
    pub limit: AtomicUsize,
    pub total: AtomicUsize,
    pub strangers: Share,
}

impl Meter {
    /// Whether the user who holds the most is to be refused. That leaves room for the others, and for what the
    /// requests under way will still need.
    pub fn is_tight(&self) -> bool {
        let users = self.total.load(Relaxed).saturating_sub(self.strangers.load(Relaxed));
        users > self.limit.load(Relaxed) / 8 * 7
    }

    pub fn is_overdrawn(&self) -> bool {
        let limit = self.limit.load(Relaxed);
        self.total.load(Relaxed) > limit || self.strangers.load(Relaxed) > limit / 4
    }

    /// Whether strangers hold more than the floor, which stays theirs so that newcomers can always log in.
    pub fn strangers_can_give_way(&self) -> bool {
        self.strangers.load(Relaxed) > self.limit.load(Relaxed) / 16
    }
}
