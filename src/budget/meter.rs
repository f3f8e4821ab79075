//! The bytes that are held. Every request writes these counts, so they take no lock.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// The byte count of one owner, or of all unauthenticated connections.
pub(super) type Share = Arc<AtomicUsize>;

#[derive(Default)]
pub(super) struct Meter {
    pub limit: AtomicUsize,
    pub total: AtomicUsize,
    pub strangers: Share,
    /// The bytes of [`SpareMemory`](super::SpareMemory). They belong to no owner and are not included in
    /// `total`.
    pub spare: AtomicUsize,
}

impl Meter {
    /// Returns whether the largest owner must be refused. The remaining eighth of the limit is for other
    /// users and for the requests in flight.
    pub fn is_tight(&self) -> bool {
        self.beside_strangers() > self.limit.load(Relaxed) / 8 * 7
    }

    /// Returns whether serving one more user would require an eviction.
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

    /// Returns whether `bytes` of spare memory are available. Spare memory may use a quarter of the limit, as
    /// long as half of the limit is free.
    pub fn can_spare(&self, bytes: usize) -> bool {
        let limit = self.limit.load(Relaxed);
        self.spare.load(Relaxed) + bytes <= limit / 4 && self.held() + bytes <= limit / 2
    }

    /// Returns whether unauthenticated connections hold more than their reserved minimum, which ensures that
    /// new clients can always authenticate.
    pub fn strangers_can_give_way(&self) -> bool {
        self.strangers.load(Relaxed) > self.limit.load(Relaxed) / 16
    }
}
