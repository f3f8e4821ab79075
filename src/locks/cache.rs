//! The watched locks of a running proxy or webhook, and the behaviour while the locks cannot be read.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{lock::LOCKS, table::LockTable};
use crate::{
    identity::Claims,
    k8s::follow,
    rancher::ace::{AceApi, UserRecords},
    refusal::{Reason, Refusal},
    telemetry::Scrape,
    util::clock::Now,
};

/// The watched locks, under one version of the settings. The watch stops when the last clone is dropped.
#[derive(Clone)]
pub struct LockCache {
    table: Arc<LockTable>,
    /// Whether nobody gets in while RBAC keeps the locks from us. Any other failure to read them has that effect anyway.
    is_required: bool,
    max_age: Duration,
    followed_with: watch::Sender<Duration>,
    _follower: Option<Arc<AbortOnDropHandle<()>>>,
}

impl LockCache {
    /// Installs the CRD if it is missing and starts watching. Every change is signalled on `changes`.
    pub fn start(ace: &AceApi, max_age: Duration, changes: watch::Sender<()>) -> Self {
        let table = Arc::new(LockTable::new(changes));
        let (followed_with, period) = watch::channel(max_age);
        let api = ace.of(LOCKS);
        let sink = table.clone();
        let follower =
            tokio::spawn(async move { follow(LOCKS.plural, &api, &*sink, &sink.freshness, period).await });
        let follower = Some(Arc::new(AbortOnDropHandle::new(follower)));
        Self { table, is_required: true, max_age, followed_with, _follower: follower }
    }

    /// A cache of these `locks`, with no apiserver behind it.
    #[cfg(feature = "bench")]
    pub fn detached(locks: super::LockIndex) -> Self {
        let table = Arc::new(LockTable::new(watch::Sender::new(())));
        *table.index.write() = locks;
        table.freshness.assume_current();
        let max_age = Duration::MAX;
        Self {
            table,
            is_required: true,
            max_age,
            followed_with: watch::Sender::new(max_age),
            _follower: None,
        }
    }

    /// The same watch, under other settings.
    pub fn configured(self, is_required: bool, max_age: Duration) -> Self {
        self.followed_with.send_if_modified(|current| std::mem::replace(current, max_age) != max_age);
        Self { is_required, max_age, ..self }
    }

    /// Checks that no lock is on `claims` or on `token`, and says how long that holds without word from the apiserver.
    pub fn check(
        &self,
        claims: &Claims,
        token: Option<&str>,
        records: impl FnOnce(&str) -> UserRecords,
        now: Now,
    ) -> Result<Duration, Refusal> {
        // In this order, since a copy is confirmed only after it is in place.
        let trusted_for = self.trusted_for(now.steady);
        if let Some(lock) = self.table.index.read().find(claims, token, records, now.wall) {
            return Err(lock.to_refusal());
        }
        trusted_for.ok_or_else(|| self.unavailable())
    }

    fn trusted_for(&self, now: Instant) -> Option<Duration> {
        if !self.is_required && self.table.is_forbidden.load(Relaxed) {
            return Some(Duration::MAX);
        }
        self.max_age.checked_sub(self.table.freshness.age(now)?)
    }

    #[cold]
    fn unavailable(&self) -> Refusal {
        let refusal = |message| Refusal::new(Reason::CacheUnavailable, message);
        match self.table.freshness.problem() {
            None => refusal("the locks are still loading").retry_soon(),
            Some(problem) => {
                refusal("the locks cannot be read, so nobody is let in; the proxy's log and /readyz say why")
                    .with_detail(problem.to_string())
            }
        }
    }

    /// What keeps the cache from being ready.
    pub fn problem(&self) -> Option<String> {
        let is_trusted = self.trusted_for(Instant::now()).is_some();
        self.table.freshness.shortfall(LOCKS.plural, self.max_age).filter(|_| !is_trusted)
    }

    /// Exports the state of `locks`. There are none while ACE is switched off.
    pub fn export(locks: Option<&Self>, scrape: &mut Scrape) {
        let now = Timestamp::now();
        let in_force = |locks: &Self| locks.table.index.read().in_force(now).count();
        scrape.gauge("locks", "Locks in force", locks.map_or(0, in_force) as i64);
        let is_forbidden = locks.is_some_and(|locks| locks.table.is_forbidden.load(Relaxed));
        scrape.gauge("locks_forbidden", "1 while the credential may not read the locks", is_forbidden);
    }
}
