//! One connection's account, and the charges to it.

use std::{future::poll_fn, pin::pin, task::Poll};

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::sync::Semaphore;

use super::{balance::Balance, holder::Holder, pause::Pause, shared::Budget};
use crate::refusal::Refusal;

/// More than a connection holds on its way to an ordinary login.
const HEAVY_BYTES: usize = 256 << 10;
/// How many requests and unread answers a connection may have before anyone has logged in on it. Go's client
/// sends up to 100 at once on a new connection.
const MAX_STRANGERS_CHARGES: usize = 256;

/// What everything that is held for one connection is charged to.
#[derive(Clone)]
pub struct Account(Arc<Entry>);

struct Entry {
    budget: Arc<Budget>,
    balance: Arc<Balance>,
}

/// A connection's place in the budget. It must live as long as the socket.
pub struct Admission {
    pub account: Account,
}

impl Admission {
    /// Admits a stranger. There is always room, since an older one gives way.
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { account: Account(Arc::new(Entry { budget: budget.clone(), balance: budget.add_stranger() })) }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.account.0.budget.close(&self.account.0.balance);
    }
}

impl Account {
    /// Counts `bytes` that are held already. That cannot be refused, but may cost somebody a connection.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.add(bytes, 1);
        Charge { account: self.clone(), bytes }
    }

    pub fn is_logged_in(&self) -> bool {
        self.0.balance.is_logged_in.load(Relaxed)
    }

    /// Takes `bytes` of the memory that nobody needs, if there is that much.
    pub fn spare_memory(&self, bytes: usize) -> Option<SpareMemory> {
        let budget = &self.0.budget;
        budget.meter.can_spare(bytes).then(|| {
            budget.meter.spare.fetch_add(bytes, Relaxed);
            SpareMemory { budget: budget.clone(), bytes }
        })
    }

    /// Returns once somebody has logged in on the connection.
    pub async fn logged_in(&self) {
        let notified = self.0.balance.logged_in.notified();
        if !self.is_logged_in() {
            notified.await;
        }
    }

    pub fn note_delivery(&self) {
        self.0.balance.delivered.fetch_add(1, Relaxed);
    }

    /// A count that grows for as long as the caller reads.
    pub fn pieces_delivered(&self) -> usize {
        self.0.balance.delivered.load(Relaxed)
    }

    /// The holder's turns to list. Strangers have none.
    pub fn list_permits(&self) -> Option<Arc<Semaphore>> {
        Some(self.0.balance.pauses.get()?.lists.clone())
    }

    /// Whether nobody has logged in, and more is under way than a login needs.
    pub fn is_crowding(&self) -> bool {
        !self.is_logged_in() && self.0.balance.charges() > MAX_STRANGERS_CHARGES
    }

    /// Checks that `holder` may begin another request.
    pub fn check_room(&self, holder: impl FnOnce() -> Holder) -> Result<(), Refusal> {
        let budget = &self.0.budget;
        if budget.meter.is_tight() { budget.check_room(&holder()) } else { Ok(()) }
    }

    /// Makes the connection `holder`'s, unless it is somebody's already.
    pub fn log_in(&self, holder: impl FnOnce() -> Holder) -> Result<(), Refusal> {
        if self.is_logged_in() { Ok(()) } else { self.0.budget.log_in(&self.0.balance, &holder()) }
    }

    /// Takes one of the holder's pauses. Strangers have none.
    pub fn pause(&self) -> Option<Pause> {
        self.0.balance.pauses.get()?.take()
    }

    /// Has the connection closed at once.
    pub fn evict(&self) {
        let Entry { budget, balance } = &*self.0;
        budget.evict(&mut budget.ledger.lock(), balance);
    }

    /// Runs `work`, unless or until the connection must close. Only one task may be doing so at a time.
    pub async fn unless_evicted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let Entry { budget, balance } = &*self.0;
        let mut work = pin!(work);
        poll_fn(|cx| {
            balance.evicted.register(cx.waker());
            if balance.closing_bytes.load(Relaxed) > 0 {
                return Poll::Ready(None);
            }
            if budget.is_behind() {
                // Going to the back of the queue lets the evicted ones run first.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            work.as_mut().poll(cx).map(Some)
        })
        .await
    }

    fn add(&self, bytes: usize, charges: usize) {
        let Entry { budget, balance } = &*self.0;
        let (before, after) = balance.add(bytes, charges, &budget.meter);
        if before <= HEAVY_BYTES && after > HEAVY_BYTES && !self.is_logged_in() {
            budget.ledger.lock().mark_heavy(balance.id);
        }
        if budget.meter.is_overdrawn() {
            budget.reclaim();
        }
    }

    fn subtract(&self, bytes: usize, charges: usize) {
        self.0.balance.subtract(bytes, charges, &self.0.budget.meter);
    }
}

/// Bytes that count against the budget for as long as this lives.
pub struct Charge {
    account: Account,
    bytes: usize,
}

impl Charge {
    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn resize(&mut self, bytes: usize) {
        if bytes > self.bytes {
            self.account.add(bytes - self.bytes, 0);
        } else if bytes < self.bytes {
            self.account.subtract(self.bytes - bytes, 0);
        }
        self.bytes = bytes;
    }

    pub fn grow(&mut self, bytes: usize) {
        self.resize(self.bytes + bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.subtract(self.bytes, 1);
    }
}

/// Bytes that the proxy holds by its own choice, and that count against no caller.
pub struct SpareMemory {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Drop for SpareMemory {
    fn drop(&mut self) {
        self.budget.meter.spare.fetch_sub(self.bytes, Relaxed);
    }
}
