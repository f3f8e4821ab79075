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
    /// What the proxy holds by its own choice. It is in no share, and not in the total.
    pub spare: AtomicUsize,
}

impl Meter {
    /// Whether the user who holds the most is to be refused. That leaves room for the others, and for what the
    /// requests under way will still need.
    pub fn is_tight(&self) -> bool {
        self.beside_strangers() > self.limit.load(Relaxed) / 8 * 7
    }

    /// Whether one more user could be served only by cutting somebody.
    pub fn is_full(&self) -> bool {
        self.beside_strangers() > self.limit.load(Relaxed) / 32 * 29
    }

    fn beside_strangers(&self) -> usize {
        self.held().saturating_sub(self.strangers.load(Relaxed))
    }

    fn held(&self) -> usize {
        self.total.load(Relaxed) + self.spare.load(Relaxed)
    }

    pub fn is_overdrawn(&self) -> bool {
        let limit = self.limit.load(Relaxed);
        self.held() > limit || self.strangers.load(Relaxed) > limit / 4
    }

    /// Whether `bytes` can be spared: up to a quarter of the limit, while half of it is free.
    pub fn can_spare(&self, bytes: usize) -> bool {
        let limit = self.limit.load(Relaxed);
        self.spare.load(Relaxed) + bytes <= limit / 4 && self.held() + bytes <= limit / 2
    }

    /// Whether strangers hold more than the floor, which stays theirs so that newcomers can always log in.
    pub fn strangers_can_give_way(&self) -> bool {
        self.strangers.load(Relaxed) > self.limit.load(Relaxed) / 16
    }
}
