//! The account of one connection, and the memory that is charged to the account.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
};

use tokio::sync::Semaphore;

use super::{backpressure::BackpressurePermit, owners::Owner, port::Budget, usage::ConnectionUsage};
use crate::common::refusal::Refusal;

/// A size that is more than an ordinary connection needs in order to authenticate.
const HEAVY_BYTES: usize = 256 << 10;
/// The number of requests and unread responses that an unauthenticated connection may have. Go's client sends
/// up to 100 requests at once on a new connection.
const MAX_UNAUTHENTICATED_CHARGES: usize = 256;

/// A handle through which memory is charged to one connection.
#[derive(Clone)]
pub struct Account(Arc<AccountState>);

struct AccountState {
    budget: Arc<Budget>,
    balance: Arc<ConnectionUsage>,
}

/// A guard that keeps a connection counted in the budget. The guard must live as long as the socket.
pub struct Admission {
    pub account: Account,
}

impl Admission {
    /// Admits an unauthenticated connection. This never fails, because an older unauthenticated connection is
    /// closed if necessary.
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self {
            account: Account(Arc::new(AccountState {
                budget: budget.clone(),
                balance: budget.add_unauthenticated(),
            })),
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.account.0.budget.close(&self.account.0.balance);
    }
}

impl Account {
    /// Charges `bytes` that are already allocated. A charge cannot be refused, but it may cause a connection
    /// to be evicted.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.add(bytes, 1);
        Charge { account: self.clone(), bytes }
    }

    pub fn is_authenticated(&self) -> bool {
        self.0.balance.is_authenticated.load(Relaxed)
    }

    /// Reserves `bytes` of unused memory, if enough is available.
    pub fn spare_memory(&self, bytes: usize) -> Option<SpareMemory> {
        let budget = &self.0.budget;
        budget.meter.can_spare(bytes).then(|| {
            budget.meter.spare.fetch_add(bytes, Relaxed);
            SpareMemory { budget: budget.clone(), bytes }
        })
    }

    /// Waits until a request on the connection has authenticated.
    pub async fn authenticated(&self) {
        let notified = self.0.balance.authenticated.notified();
        if !self.is_authenticated() {
            notified.await;
        }
    }

    pub fn record_delivery(&self) {
        self.0.balance.delivered.fetch_add(1, Relaxed);
    }

    /// Returns a count that increases for as long as the caller reads responses.
    pub fn pieces_delivered(&self) -> usize {
        self.0.balance.delivered.load(Relaxed)
    }

    /// Returns the semaphore that limits the owner's concurrent list requests. An unauthenticated connection
    /// has none.
    pub fn list_permits(&self) -> Option<Arc<Semaphore>> {
        Some(self.0.balance.permits.get()?.lists.clone())
    }

    /// Returns whether the connection is unauthenticated and has more requests in flight than an ordinary
    /// client sends.
    pub fn is_largest_consumer(&self) -> bool {
        !self.is_authenticated() && self.0.balance.charges() > MAX_UNAUTHENTICATED_CHARGES
    }

    /// Checks that there is enough memory for `owner` to start another request.
    pub fn check_capacity(&self, owner: impl FnOnce() -> Owner) -> Result<(), Refusal> {
        let budget = &self.0.budget;
        if budget.meter.is_tight() { budget.check_capacity(&owner()) } else { Ok(()) }
    }

    /// Assigns the connection to `owner`, unless the connection already has an owner.
    pub fn authenticate(&self, owner: impl FnOnce() -> Owner) -> Result<(), Refusal> {
        if self.is_authenticated() { Ok(()) } else { self.0.budget.authenticate(&self.0.balance, &owner()) }
    }

    /// Takes one of the owner's backpressure permits. An unauthenticated connection has none.
    pub fn take_backpressure_permit(&self) -> Option<BackpressurePermit> {
        self.0.balance.permits.get()?.take()
    }

    /// Evicts the connection: its task closes it at the next poll.
    pub fn evict(&self) {
        let AccountState { budget, balance } = &*self.0;
        budget.evict(&mut budget.owners.lock(), balance);
    }

    /// Runs `work` until it completes or the connection is evicted. Only one task at a time may call this.
    pub async fn unless_evicted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let AccountState { budget, balance } = &*self.0;
        let mut work = pin!(work);
        poll_fn(|cx| {
            balance.evicted.register(cx.waker());
            if balance.closing_bytes.load(Relaxed) > 0 {
                return Poll::Ready(None);
            }
            if budget.is_behind() {
                // Yielding lets the tasks of the evicted connections run first.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            work.as_mut().poll(cx).map(Some)
        })
        .await
    }

    fn add(&self, bytes: usize, charges: usize) {
        let AccountState { budget, balance } = &*self.0;
        let (before, after) = balance.add(bytes, charges, &budget.meter);
        if before <= HEAVY_BYTES && after > HEAVY_BYTES && !self.is_authenticated() {
            budget.owners.lock().mark_heavy(balance.id);
        }
        if budget.meter.is_overdrawn() {
            budget.reclaim();
        }
    }

    fn subtract(&self, bytes: usize, charges: usize) {
        self.0.balance.subtract(bytes, charges, &self.0.budget.meter);
    }
}

/// An amount of memory that counts against the budget until this value is dropped.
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

/// Memory that the proxy holds by its own choice, and that is not charged to any caller.
pub struct SpareMemory {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Drop for SpareMemory {
    fn drop(&mut self) {
        self.budget.meter.spare.fetch_sub(self.bytes, Relaxed);
    }
}
