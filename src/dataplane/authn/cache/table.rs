//! The cached records of one resource.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tracing::info;

use super::read_mostly::ReadMostly;
use crate::{
    apiserver::client::{Api, ApiError, Decode, Object, Presence, Records, Resource, Sink},
    resources::rancher::ace::crds,
};

const REMOVED_FOR: Duration = Duration::from_secs(1);
const MAX_REMOVED: usize = 64;

struct Removed<R> {
    name: Box<str>,
    record: Arc<R>,
    at: Instant,
}

pub(super) struct CacheTable<R> {
    resource: Resource,
    decode: fn(&Object) -> Option<R>,
    records: ReadMostly<Records<R>>,
    /// The most recent deletions, oldest first.
    removed: Mutex<VecDeque<Removed<R>>>,
    changes: watch::Sender<()>,
}

impl<R> CacheTable<R> {
    pub fn new(resource: Resource, decode: fn(&Object) -> Option<R>, changes: &watch::Sender<()>) -> Self {
        Self {
            resource,
            decode,
            records: ReadMostly::default(),
            removed: Mutex::default(),
            changes: changes.clone(),
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<R>> {
        self.records.read().get(name).cloned()
    }

    /// Returns the records for which `is_wanted` is true.
    pub fn select(&self, is_wanted: impl Fn(&R) -> bool) -> Vec<Arc<R>> {
        self.records.read().values().filter(|record| is_wanted(record)).cloned().collect()
    }

    pub fn len(&self) -> usize {
        self.records.read().len()
    }

    pub fn just_removed(&self, name: &str) -> Option<Arc<R>> {
        let removed = self.removed.lock();
        let mut recent = removed.iter().rev().take_while(|removed| removed.at.elapsed() < REMOVED_FOR);
        recent.find(|removed| *removed.name == *name).map(|removed| removed.record.clone())
    }

    fn swap(&self, records: Records<R>) {
        let old = std::mem::replace(&mut *self.records.write(), records);
        self.changes.send_replace(());
        // The old records are freed outside the lock, which every request takes.
        drop(old);
    }
}

impl<R: PartialEq + Send + Sync + 'static> Sink for CacheTable<R> {
    type Record = R;

    fn decoder(&self) -> Arc<Decode<R>> {
        Arc::new(self.decode)
    }

    async fn prepare(&self, api: &Api) -> Result<Presence, ApiError> {
        crds::ensure(api).await
    }

    fn replace(&self, all: Records<R>) {
        info!(resource = self.resource.plural, count = all.len(), "loaded the cache");
        self.swap(all);
    }

    fn apply(&self, name: &str, record: Option<R>) {
        // Most events, including the proxy's own writes of lastUsedAt, change nothing that is cached.
        if self.get(name).as_deref() == record.as_ref() {
            return;
        }
        let mut records = self.records.write();
        if let Some(record) = record {
            records.insert(name.into(), Arc::new(record));
        } else if let Some((name, record)) = records.remove_entry(name) {
            let mut removed = self.removed.lock();
            if removed.len() == MAX_REMOVED {
                removed.pop_front();
            }
            removed.push_back(Removed { name, record, at: Instant::now() });
        }
        drop(records);
        self.changes.send_replace(());
    }

    fn clear(&self) {
        self.swap(Records::default());
    }

    fn failed(&self, error: &ApiError) {
        // If this watch timed out, the callers' watches may be dead too.
        if matches!(error, ApiError::Silent(_)) {
            self.changes.send_replace(());
        }
    }
}
