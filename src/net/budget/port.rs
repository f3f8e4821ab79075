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
    owners::{Holder, Ledger, StreamKey},
    usage::{Balance, Meter},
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
static OF_STRANGERS: LogThrottle = LogThrottle::per_second(1);
static OF_USERS: LogThrottle = LogThrottle::per_second(1);

/// The action that is taken when a limit is reached.
#[derive(Clone, Copy, PartialEq)]
enum Remedy {
    ClosedStranger,
    Refused,
    Evicted,
}

impl Remedy {
    fn label(self) -> &'static str {
        match self {
            Self::ClosedStranger => "closed_stranger",
            Self::Refused => "refused",
            Self::Evicted => "evicted",
        }
    }
}

/// The connections, streams and memory that the callers of one port use.
pub struct Budget {
    /// The name of the port, for the log.
    port: &'static str,
    pub(super) meter: Meter,
    pub(super) ledger: Mutex<Ledger>,
    closing_bytes: AtomicUsize,
    shortages: Counters<2>,
}

/// A guard that counts as one of `limits.maxStreams`.
pub struct StreamSlot {
    budget: Arc<Budget>,
    holder: Holder,
    key: StreamKey,
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.budget.ledger.lock().remove_stream(&self.holder, self.key);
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
        let meter = Meter { limit: capacity.bytes.into(), ..Meter::default() };
        Arc::new(Self {
            port,
            meter,
            ledger: Mutex::new(Ledger::new(capacity)),
            closing_bytes: AtomicUsize::new(0),
            shortages,
        })
    }

    pub fn set_capacity(&self, capacity: Capacity) {
        self.ledger.lock().capacity = capacity;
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
        holder: Holder,
        key: StreamKey,
    ) -> Result<(StreamSlot, Option<Displaced>), Refusal> {
        let mut ledger = self.ledger.lock();
        let mut displaced = None;
        if ledger.streams() >= ledger.capacity.streams {
            let giver = self.giver(&ledger, &holder, Limit::Streams)?;
            if let Some(lost) = ledger.first_stream(&giver) {
                ledger.remove_stream(&giver, lost);
                displaced = Some(Displaced { id: lost.id, why: ledger.capacity.refusal(Limit::Streams) });
            }
        }
        ledger.add_stream(&holder, key);
        Ok((StreamSlot { budget: self.clone(), holder, key }, displaced))
    }

    pub(super) fn add_stranger(&self) -> Arc<Balance> {
        let mut ledger = self.ledger.lock();
        if ledger.strangers() >= ledger.capacity.strangers(ledger.logged_in()) {
            self.close_stranger(&mut ledger, Limit::Connections);
        }
        ledger.add_stranger(&self.meter)
    }

    pub(super) fn log_in(&self, balance: &Balance, holder: &Holder) -> Result<(), Refusal> {
        let mut ledger = self.ledger.lock();
        if ledger.logged_in() >= ledger.capacity.connections {
            let giver = self.giver(&ledger, holder, Limit::Connections)?;
            if let Some(lost) = ledger.first_connection(&giver, Limit::Connections) {
                self.evict(&mut ledger, &lost);
            }
        }
        ledger.log_in(balance.id, holder, &self.meter);
        Ok(())
    }

    /// Refuses `holder` if memory is low and `holder` is the largest owner, or if memory is full and no owner
    /// holds much more.
    pub(super) fn check_room(&self, holder: &Holder) -> Result<(), Refusal> {
        let ledger = self.ledger.lock();
        let held = ledger.held_by(holder, Limit::Bytes);
        let is_refused =
            |(greatest, most)| greatest == *holder || self.meter.is_full() && most <= held + ORDINARY_BYTES;
        if ledger.greatest(Limit::Bytes).is_some_and(is_refused) {
            self.report(&ledger, Limit::Bytes, Remedy::Refused);
            return Err(ledger.capacity.refusal(Limit::Bytes));
        }
        Ok(())
    }

    /// Evicts connections until the memory in use is within the limit.
    pub(super) fn reclaim(&self) {
        let mut ledger = self.ledger.lock();
        while self.meter.is_overdrawn() {
            if self.meter.strangers_can_give_way() && self.close_stranger(&mut ledger, Limit::Bytes) {
                continue;
            }
            let greatest = ledger.greatest(Limit::Bytes);
            let Some(lost) = greatest.and_then(|(holder, _)| ledger.first_connection(&holder, Limit::Bytes))
            else {
                return;
            };
            self.report(&ledger, Limit::Bytes, Remedy::Evicted);
            self.evict(&mut ledger, &lost);
        }
    }

    pub(super) fn evict(&self, ledger: &mut Ledger, balance: &Balance) {
        if ledger.remove(balance, &self.meter) {
            let bytes = balance.bytes().max(LEAST_CLOSING_BYTES);
            balance.closing_bytes.store(bytes, Relaxed);
            self.closing_bytes.fetch_add(bytes, Relaxed);
            balance.evicted.wake();
        }
    }

    pub(super) fn close(&self, balance: &Balance) {
        self.ledger.lock().remove(balance, &self.meter);
        self.closing_bytes.fetch_sub(balance.closing_bytes.load(Relaxed), Relaxed);
    }

    /// Returns the owner who must give up a connection or stream to `taker`. That owner is never left with
    /// fewer than `taker` then has.
    fn giver(&self, ledger: &Ledger, taker: &Holder, limit: Limit) -> Result<Holder, Refusal> {
        let wanted = ledger.held_by(taker, limit) + 1;
        let giver = ledger.greatest(limit).filter(|&(_, held)| held > wanted);
        self.report(ledger, limit, if giver.is_some() { Remedy::Evicted } else { Remedy::Refused });
        giver.map(|(holder, _)| holder).ok_or_else(|| ledger.capacity.refusal(limit))
    }

    fn close_stranger(&self, ledger: &mut Ledger, limit: Limit) -> bool {
        let Some(lost) = ledger.first_stranger(limit) else { return false };
        self.report(ledger, limit, Remedy::ClosedStranger);
        self.evict(ledger, &lost);
        true
    }

    fn report(&self, ledger: &Ledger, limit: Limit, remedy: Remedy) {
        self.shortages.inc([limit.key(), remedy.label()]);
        let throttle = if remedy == Remedy::ClosedStranger { &OF_STRANGERS } else { &OF_USERS };
        let Some(suppressed) = throttle.admit() else { return };
        let (holder, held) = match (remedy, ledger.greatest(limit)) {
            (Remedy::Refused | Remedy::Evicted, Some((holder, held))) => (holder.to_string(), held),
            _ if limit == Limit::Bytes => ("strangers".into(), self.meter.strangers.load(Relaxed)),
            _ => ("strangers".into(), ledger.strangers()),
        };
        let held = if limit == Limit::Bytes { held >> 20 } else { held };
        warn!(
            port = self.port,
            limit = limit.key(),
            remedy = remedy.label(),
            holds_most = holder,
            held,
            suppressed,
            "resource limit reached"
        );
    }

    pub fn export(&self, scrape: &mut Scrape) {
        scrape.counters("shortages", "Times that a limit was reached, and what was done", &self.shortages);
        let bytes = |count: &AtomicUsize| count.load(Relaxed) as i64;
        scrape.gauge("memory_budget_bytes", "The memory that callers may use", bytes(&self.meter.limit));
        let strangers = bytes(&self.meter.strangers);
        let users = (bytes(&self.meter.total) - strangers).max(0);
        let held = [("strangers", strangers), ("users", users), ("read_ahead", bytes(&self.meter.spare))];
        scrape.gauges("memory_held_bytes", "The memory that is charged to the budget", "holder", held);
    }
}
