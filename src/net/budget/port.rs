//! The budget of one port, which refuses or evicts the largest owner when a limit is reached.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::warn;

use super::{
    limits::{Capacity, Limit},
    owners::{Owner, Owners, StreamKey},
    usage::{ConnectionUsage, PortUsage},
};
use crate::common::{
    refusal::Refusal,
    telemetry::{Counters, LogThrottle, Scrape},
};

/// The memory that evicted connections may still hold while they wait for their tasks to close them.
const MAX_CLOSING_BYTES: usize = 4 << 20;
/// The minimum that each evicted connection counts for, which also bounds the number of their file
/// descriptors.
const LEAST_CLOSING_BYTES: usize = MAX_CLOSING_BYTES / 64;

/// The memory that an ordinary user needs for a connection or two and a shell.
const ORDINARY_BYTES: usize = 256 << 10;

/// There are two throttles, so that a flood of unauthenticated connections cannot suppress the line that
/// names the largest owner.
static UNAUTHENTICATED: LogThrottle = LogThrottle::per_second(1);
static OF_USERS: LogThrottle = LogThrottle::per_second(1);

/// The action that is taken when a limit is reached.
#[derive(Clone, Copy, PartialEq)]
enum Remedy {
    ClosedUnauthenticated,
    Refused,
    Evicted,
}

impl Remedy {
    fn label(self) -> &'static str {
        match self {
            Self::ClosedUnauthenticated => "closed_stranger",
            Self::Refused => "refused",
            Self::Evicted => "evicted",
        }
    }
}

/// The connections, streams and memory that the callers of one port use.
pub struct Budget {
    /// The name of the port, for the log.
    port: &'static str,
    pub(super) meter: PortUsage,
    pub(super) owners: Mutex<Owners>,
    closing_bytes: AtomicUsize,
    shortages: Counters<2>,
}

/// A guard that counts as one of `limits.maxStreams`.
pub struct StreamSlot {
    budget: Arc<Budget>,
    owner: Owner,
    key: StreamKey,
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.budget.owners.lock().remove_stream(&self.owner, self.key);
    }
}

/// Another owner's stream that must be ended so that a new stream can start.
pub struct Displaced {
    pub id: u64,
    pub why: Refusal,
}

impl Budget {
    pub fn new(port: &'static str, capacity: Capacity) -> Arc<Self> {
        let shortages = Counters::new(["limit", "remedy"]);
        for limit in Limit::ALL {
            for remedy in [Remedy::Refused, Remedy::Evicted] {
                shortages.start_at_zero([limit.key(), remedy.label()]);
            }
        }
        let meter = PortUsage { limit: capacity.bytes.into(), ..PortUsage::default() };
        Arc::new(Self {
            port,
            meter,
            owners: Mutex::new(Owners::new(capacity)),
            closing_bytes: AtomicUsize::new(0),
            shortages,
        })
    }

    pub fn set_capacity(&self, capacity: Capacity) {
        self.owners.lock().capacity = capacity;
        self.meter.limit.store(capacity.bytes, Relaxed);
        self.reclaim();
    }

    /// Returns whether too many evicted connections are still open. Nothing more should be read until they
    /// are closed, because a burst could otherwise exceed every limit.
    pub(super) fn is_behind(&self) -> bool {
        self.closing_bytes.load(Relaxed) > MAX_CLOSING_BYTES
    }

    /// Waits until another connection may be accepted.
    pub async fn keep_pace(&self) {
        while self.is_behind() {
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// Takes a stream slot for `holder`. If all slots are taken, an owner who has more streams loses one.
    pub fn take_stream(
        self: &Arc<Self>,
        owner: Owner,
        key: StreamKey,
    ) -> Result<(StreamSlot, Option<Displaced>), Refusal> {
        let mut owners = self.owners.lock();
        let mut displaced = None;
        if owners.streams() >= owners.capacity.streams {
            let giver = self.giver(&owners, &owner, Limit::Streams)?;
            if let Some(lost) = owners.first_stream(&giver) {
                owners.remove_stream(&giver, lost);
                displaced = Some(Displaced { id: lost.id, why: owners.capacity.refusal(Limit::Streams) });
            }
        }
        owners.add_stream(&owner, key);
        Ok((StreamSlot { budget: self.clone(), owner, key }, displaced))
    }

    pub(super) fn add_unauthenticated(&self) -> Arc<ConnectionUsage> {
        let mut owners = self.owners.lock();
        if owners.unauthenticated() >= owners.capacity.unauthenticated(owners.authenticated()) {
            self.close_unauthenticated(&mut owners, Limit::Connections);
        }
        owners.add_unauthenticated(&self.meter)
    }

    pub(super) fn authenticate(&self, balance: &ConnectionUsage, owner: &Owner) -> Result<(), Refusal> {
        let mut owners = self.owners.lock();
        if owners.authenticated() >= owners.capacity.connections {
            let giver = self.giver(&owners, owner, Limit::Connections)?;
            if let Some(lost) = owners.first_connection(&giver, Limit::Connections) {
                self.evict(&mut owners, &lost);
            }
        }
        owners.authenticate(balance.id, owner, &self.meter);
        Ok(())
    }

    /// Refuses `holder` if memory is low and `holder` is the largest owner, or if memory is full and no owner
    /// holds much more.
    pub(super) fn check_capacity(&self, owner: &Owner) -> Result<(), Refusal> {
        let owners = self.owners.lock();
        let held = owners.held_by(owner, Limit::Bytes);
        let is_refused =
            |(greatest, most)| greatest == *owner || self.meter.is_full() && most <= held + ORDINARY_BYTES;
        if owners.greatest(Limit::Bytes).is_some_and(is_refused) {
            self.report(&owners, Limit::Bytes, Remedy::Refused);
            return Err(owners.capacity.refusal(Limit::Bytes));
        }
        Ok(())
    }

    /// Evicts connections until the memory in use is within the limit.
    pub(super) fn reclaim(&self) {
        let mut owners = self.owners.lock();
        while self.meter.is_overdrawn() {
            if self.meter.can_evict_unauthenticated() && self.close_unauthenticated(&mut owners, Limit::Bytes)
            {
                continue;
            }
            let greatest = owners.greatest(Limit::Bytes);
            let Some(lost) = greatest.and_then(|(owner, _)| owners.first_connection(&owner, Limit::Bytes))
            else {
                return;
            };
            self.report(&owners, Limit::Bytes, Remedy::Evicted);
            self.evict(&mut owners, &lost);
        }
    }

    pub(super) fn evict(&self, owners: &mut Owners, balance: &ConnectionUsage) {
        if owners.remove(balance, &self.meter) {
            let bytes = balance.bytes().max(LEAST_CLOSING_BYTES);
            balance.closing_bytes.store(bytes, Relaxed);
            self.closing_bytes.fetch_add(bytes, Relaxed);
            balance.evicted.wake();
        }
    }

    pub(super) fn close(&self, balance: &ConnectionUsage) {
        self.owners.lock().remove(balance, &self.meter);
        self.closing_bytes.fetch_sub(balance.closing_bytes.load(Relaxed), Relaxed);
    }

    /// Returns the owner who must give up a connection or stream to `taker`. That owner is never left with
    /// fewer than `taker` then has.
    fn giver(&self, owners: &Owners, taker: &Owner, limit: Limit) -> Result<Owner, Refusal> {
        let wanted = owners.held_by(taker, limit) + 1;
        let giver = owners.greatest(limit).filter(|&(_, held)| held > wanted);
        self.report(owners, limit, if giver.is_some() { Remedy::Evicted } else { Remedy::Refused });
        giver.map(|(owner, _)| owner).ok_or_else(|| owners.capacity.refusal(limit))
    }

    fn close_unauthenticated(&self, owners: &mut Owners, limit: Limit) -> bool {
        let Some(lost) = owners.oldest_unauthenticated(limit) else { return false };
        self.report(owners, limit, Remedy::ClosedUnauthenticated);
        self.evict(owners, &lost);
        true
    }

    fn report(&self, owners: &Owners, limit: Limit, remedy: Remedy) {
        self.shortages.inc([limit.key(), remedy.label()]);
        let throttle = if remedy == Remedy::ClosedUnauthenticated { &UNAUTHENTICATED } else { &OF_USERS };
        let Some(suppressed) = throttle.admit() else { return };
        let (owner, held) = match (remedy, owners.greatest(limit)) {
            (Remedy::Refused | Remedy::Evicted, Some((owner, held))) => (owner.to_string(), held),
            _ if limit == Limit::Bytes => ("strangers".into(), self.meter.unauthenticated.load(Relaxed)),
            _ => ("strangers".into(), owners.unauthenticated()),
        };
        let held = if limit == Limit::Bytes { held >> 20 } else { held };
        warn!(
            port = self.port,
            limit = limit.key(),
            remedy = remedy.label(),
            holds_most = owner,
            held,
            suppressed,
            "resource limit reached"
        );
    }

    pub fn export(&self, scrape: &mut Scrape) {
        scrape.counters("shortages", "Times that a limit was reached, and what was done", &self.shortages);
        let bytes = |count: &AtomicUsize| count.load(Relaxed) as i64;
        scrape.gauge("memory_budget_bytes", "The memory that callers may use", bytes(&self.meter.limit));
        let unauthenticated = bytes(&self.meter.unauthenticated);
        let users = (bytes(&self.meter.total) - unauthenticated).max(0);
        let held =
            [("strangers", unauthenticated), ("users", users), ("read_ahead", bytes(&self.meter.spare))];
        scrape.gauges("memory_held_bytes", "The memory that is charged to the budget", "holder", held);
    }
}
