//! The copy of the locks that a watch keeps current.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::StatusCode;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tracing::{error, warn};

use super::{index::LockIndex, lock::Lock};
use crate::k8s::{Api, ApiError, Decode, Freshness, Presence, Records, Sink};

/// How long a 403 must persist before it is logged, once the locks have been read. A starting apiserver
/// refuses all requests until it has loaded its roles.
const STARTUP_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct LockTable {
    pub index: RwLock<LockIndex>,
    pub freshness: Freshness,
    /// Whether a 403 has occurred since the last successful list, regardless of any other errors in between.
    pub is_forbidden: AtomicBool,
    /// When the 403 is to be logged, or `None` if it has been logged.
    report_at: Mutex<Option<Instant>>,
    pub changes: watch::Sender<()>,
}

impl LockTable {
    pub fn new(changes: watch::Sender<()>) -> Self {
        Self {
            index: RwLock::default(),
            freshness: Freshness::default(),
            is_forbidden: AtomicBool::new(false),
            report_at: Mutex::default(),
            changes,
        }
    }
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
            Err(error) if error.is(StatusCode::FORBIDDEN) && api.is_discovered().await == Ok(false) => {
                Ok(Presence::Missing)
            }
            Err(error) => Err(error),
        }
    }

    fn replace(&self, all: Records<Lock>) {
        let has_locks = !all.is_empty();
        all.values().for_each(|lock| warn_of_defect(lock));
        *self.index.write() = LockIndex::new(all);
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
            *report_at = Some(if self.freshness.age(now).is_some() { now + STARTUP_PATIENCE } else { now });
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
