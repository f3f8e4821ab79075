//! The watched locks of a running proxy or webhook, and the behaviour while the locks cannot be read.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tracing::{error, warn};

use super::{read_mostly::ReadMostly, watched::WatchedCache};
use crate::{
    apiserver::client::{Api, ApiError, Decode, Presence, Records, Sink},
    common::{identity::Claims, refusal::Refusal, telemetry::Scrape, util::clock::Now},
    resources::{
        locks::{CredentialFacts, LOCKS, Lock, LockIndex},
        rancher::ace::{AceApi, UserRecords},
    },
};

/// How long a 403 must persist before it is logged, once the locks have been read. A starting apiserver
/// refuses all requests until it has loaded its roles.
const FORBIDDEN_LOG_DELAY: Duration = Duration::from_secs(15);

/// The watched locks, under one version of the settings. The watch stops when the last clone is dropped.
#[derive(Clone)]
pub struct LockCache {
    table: Arc<LockTable>,
    pub watches: Arc<WatchedCache>,
    /// Whether all callers are refused while RBAC forbids reading the locks. Any other failure to read the locks
    /// always has that effect.
    pub is_required: bool,
}

impl LockCache {
    /// Installs the CRD if it is missing and starts watching. Every change is signalled on `changes`.
    pub fn start(ace: &AceApi, max_age: Duration, changes: watch::Sender<()>) -> Self {
        let table = Arc::new(LockTable { changes, ..LockTable::default() });
        let watches = WatchedCache::new("the lock cache", max_age).watch(ace.of(LOCKS), table.clone());
        Self { table, watches: Arc::new(watches), is_required: true }
    }

    /// Checks that no lock applies to `claims` or `credential`, and returns how long the result may be trusted.
    pub fn check(
        &self,
        claims: &Claims,
        credential: CredentialFacts<'_>,
        records: impl FnOnce(&str) -> UserRecords,
        now: Now,
    ) -> Result<Duration, Refusal> {
        // The age is read before the index, because a list is confirmed only after it has been stored.
        let trusted_for =
            if self.is_waived() { Ok(Duration::MAX) } else { self.watches.trusted_for(now.steady) };
        match self.table.index.read().find(claims, credential, records, now.wall) {
            Some(lock) => Err(lock.to_refusal()),
            None => trusted_for,
        }
    }

    /// Returns the reasons why the locks make the process unready.
    pub fn problems(&self) -> Vec<String> {
        if self.is_waived() { Vec::new() } else { self.watches.problems() }
    }

    /// Returns whether RBAC forbids reading the locks and the operator has chosen to serve without them.
    fn is_waived(&self) -> bool {
        !self.is_required && self.table.is_forbidden.load(Relaxed)
    }

    /// Exports the state of `locks`, which is `None` while ACE is switched off.
    pub fn export(locks: Option<&Self>, scrape: &mut Scrape) {
        let now = Timestamp::now();
        let count = |locks: &Self| locks.table.index.read().in_force(now).count();
        scrape.gauge("locks", "Locks that have not expired", locks.map_or(0, count) as i64);
        let is_forbidden = locks.is_some_and(|locks| locks.table.is_forbidden.load(Relaxed));
        scrape.gauge("locks_forbidden", "1 while the credential may not read the locks", is_forbidden);
    }

    /// Adds a lock, as the watch would.
    #[cfg(feature = "bench")]
    pub fn insert(&self, lock: &crate::apiserver::client::Object) {
        self.table.apply(lock.name(), Lock::decode(lock));
    }
}

#[derive(Default)]
struct LockTable {
    index: ReadMostly<LockIndex>,
    was_loaded: AtomicBool,
    /// Whether a 403 has occurred since the last successful list, regardless of any other errors in between.
    is_forbidden: AtomicBool,
    /// When the 403 is to be logged, or `None` if it has been logged.
    report_at: Mutex<Option<Instant>>,
    changes: watch::Sender<()>,
}

impl Sink for LockTable {
    type Record = Lock;

    fn decoder(&self) -> Arc<Decode<Lock>> {
        Arc::new(Lock::decode)
    }

    async fn prepare(&self, api: &Api) -> Result<Presence, ApiError> {
        match Lock::definition().install_if_possible(api).await {
            // Deleting the CRD deletes every lock, which is no reason to refuse requests.
            Ok(_) => Ok(Presence::MayBeMissing),
            Err(error) if api.is_missing(&error).await => Ok(Presence::Missing),
            Err(error) => Err(error),
        }
    }

    fn replace(&self, all: Records<Lock>) {
        let has_locks = !all.is_empty();
        all.values().for_each(|lock| warn_of_defect(lock));
        *self.index.write() = LockIndex::new(all);
        self.was_loaded.store(true, Relaxed);
        self.is_forbidden.store(false, Relaxed);
        if has_locks {
            self.changes.send_replace(());
        }
    }

    fn apply(&self, name: &str, lock: Option<Lock>) {
        lock.iter().for_each(warn_of_defect);
        match lock {
            Some(lock) => self.index.write().insert(Arc::new(lock)),
            None => self.index.write().remove(name),
        }
        self.changes.send_replace(());
    }

    fn clear(&self) {
        *self.index.write() = LockIndex::default();
        self.changes.send_replace(());
    }

    fn failed(&self, cause: &ApiError) {
        if !cause.is(StatusCode::FORBIDDEN) {
            return;
        }
        let now = Instant::now();
        let mut report_at = self.report_at.lock();
        if !self.is_forbidden.swap(true, Relaxed) {
            *report_at = Some(if self.was_loaded.load(Relaxed) { now + FORBIDDEN_LOG_DELAY } else { now });
        }
        if report_at.take_if(|due| *due <= now).is_some() {
            error!(%cause, "the proxy may not read its locks; grant it list and watch on acelocks");
        }
    }
}

fn warn_of_defect(lock: &Lock) {
    if let Some(defect) = lock.defect {
        warn!(lock = &*lock.name, "a lock needs correcting: {defect}");
    }
}
