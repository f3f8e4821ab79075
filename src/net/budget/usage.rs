//! The memory that is in use for one connection and for a whole port. Every request updates these counts, so
//! they take no lock.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::backpressure::BackpressurePermits;

/// The size of one slot in h2's tables of streams and frames. Those tables never shrink.
const SLOT_BYTES: usize = 512;

/// The state of one connection, which its account shares with the table of owners.
pub(super) struct ConnectionUsage {
    pub id: u64,
    pub is_authenticated: AtomicBool,
    pub authenticated: Notify,
    /// The number of response chunks that the connection has accepted.
    pub delivered: AtomicUsize,
    /// The permits of the connection's owner, once the connection has authenticated.
    pub permits: OnceLock<Arc<BackpressurePermits>>,
    pub evicted: AtomicWaker,
    /// The bytes that the connection held when it was evicted, or 0 if it has not been evicted.
    pub closing_bytes: AtomicUsize,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    /// The owner's counter. It is `None` once the connection is closing, when the bytes no longer count.
    share: Option<Share>,
    bytes: usize,
    charges: usize,
    most_charges: usize,
}

impl ConnectionUsage {
    pub fn new(id: u64, share: Share) -> Self {
        let counts = Mutex::new(Counts { share: Some(share), ..Counts::default() });
        Self {
            id,
            is_authenticated: AtomicBool::new(false),
            authenticated: Notify::new(),
            delivered: AtomicUsize::new(0),
            permits: OnceLock::new(),
            evicted: AtomicWaker::new(),
            closing_bytes: AtomicUsize::new(0),
            counts,
        }
    }

    pub fn bytes(&self) -> usize {
        self.counts.lock().bytes
    }

    pub fn charges(&self) -> usize {
        self.counts.lock().charges
    }

    /// Adds `bytes` and `charges`, and returns the byte count before and after.
    pub fn add(&self, mut bytes: usize, charges: usize, meter: &PortUsage) -> (usize, usize) {
        let mut counts = self.counts.lock();
        counts.charges += charges;
        if counts.charges > counts.most_charges {
            counts.most_charges = counts.charges;
            bytes += SLOT_BYTES;
        }
        counts.bytes += bytes;
        if let Some(share) = &counts.share {
            share.fetch_add(bytes, Relaxed);
            meter.total.fetch_add(bytes, Relaxed);
        }
        (counts.bytes - bytes, counts.bytes)
    }

    pub fn subtract(&self, bytes: usize, charges: usize, meter: &PortUsage) {
        let mut counts = self.counts.lock();
        counts.charges -= charges;
        counts.bytes -= bytes;
        if let Some(share) = &counts.share {
            share.fetch_sub(bytes, Relaxed);
            meter.total.fetch_sub(bytes, Relaxed);
        }
    }

    /// Moves the connection's bytes to the counter `share`, or stops counting them if `share` is `None`.
    pub fn move_to(&self, share: Option<Share>, meter: &PortUsage) {
        let mut counts = self.counts.lock();
        let Some(old) = &counts.share else { return };
        old.fetch_sub(counts.bytes, Relaxed);
        match &share {
            Some(new) => new.fetch_add(counts.bytes, Relaxed),
            None => meter.total.fetch_sub(counts.bytes, Relaxed),
        };
        counts.share = share;
    }
}

/// The byte count of one owner, or of all unauthenticated connections.
pub(super) type Share = Arc<AtomicUsize>;

#[derive(Default)]
pub(super) struct PortUsage {
    pub limit: AtomicUsize,
    pub total: AtomicUsize,
    pub unauthenticated: Share,
    /// The bytes of [`SpareMemory`](super::SpareMemory). They belong to no owner and are not included in
    /// `total`.
    pub spare: AtomicUsize,
}

impl PortUsage {
    /// Returns whether the largest owner must be refused. The remaining eighth of the limit is for other
    /// users and for the requests in flight.
    pub fn is_tight(&self) -> bool {
        self.authenticated_bytes() > self.limit.load(Relaxed) / 8 * 7
    }

    /// Returns whether serving one more user would require an eviction.
    pub fn is_full(&self) -> bool {
        self.authenticated_bytes() > self.limit.load(Relaxed) / 32 * 29
    }

    fn authenticated_bytes(&self) -> usize {
        self.held().saturating_sub(self.unauthenticated.load(Relaxed))
    }

    fn held(&self) -> usize {
        self.total.load(Relaxed) + self.spare.load(Relaxed)
    }

    pub fn is_overdrawn(&self) -> bool {
        let limit = self.limit.load(Relaxed);
        self.held() > limit || self.unauthenticated.load(Relaxed) > limit / 4
    }

    /// Returns whether `bytes` of spare memory are available. Spare memory may use a quarter of the limit, as
    /// long as half of the limit is free.
    pub fn can_spare(&self, bytes: usize) -> bool {
        let limit = self.limit.load(Relaxed);
        self.spare.load(Relaxed) + bytes <= limit / 4 && self.held() + bytes <= limit / 2
    }

    /// Returns whether unauthenticated connections hold more than their reserved minimum, which ensures that
    /// new clients can always authenticate.
    pub fn can_evict_unauthenticated(&self) -> bool {
        self.unauthenticated.load(Relaxed) > self.limit.load(Relaxed) / 16
    }
}
