//! The cached records of one resource.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use http::StatusCode;
use kube::Client;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use crate::{
    config::Namespace,
    k8s::{Decoder, Query, Records, Sink, WATCH_PERIOD, WatchError, follow},
    rancher::ace::{Record, crds},
    telemetry::METRICS,
};

const NOT_LOADED: u64 = u64::MAX;
const REMOVED_FOR: Duration = Duration::from_secs(1);
const MAX_REMOVED: usize = 64;

type Removed<R> = (Box<str>, Arc<R>, Instant);

pub(super) struct Table<R> {
    namespace: Namespace,
    records: RwLock<Records<R>>,
    /// The latest deletions, oldest first.
    removed: Mutex<VecDeque<Removed<R>>>,
    created: Instant,
    /// Milliseconds from `created` to the last proof of freshness, or `NOT_LOADED`.
    confirmed: AtomicU64,
    /// Why the last list or watch failed, until the next works.
    trouble: Mutex<Option<String>>,
    last_silence: Mutex<Option<Instant>>,
    changes: watch::Sender<()>,
}

impl<R: Record> Table<R> {
    pub(super) fn new(namespace: &Namespace, changes: &watch::Sender<()>) -> Arc<Self> {
        Arc::new(Self {
            namespace: namespace.clone(),
            records: RwLock::default(),
            removed: Mutex::default(),
            created: Instant::now(),
            confirmed: AtomicU64::new(NOT_LOADED),
            trouble: Mutex::new(None),
            last_silence: Mutex::new(None),
            changes: changes.clone(),
        })
    }

    pub(super) async fn keep_current(
        self: Arc<Self>,
        client: Client,
        mut moves: watch::Receiver<()>,
        mut max_age: watch::Receiver<Duration>,
    ) {
        loop {
            // Three chances to confirm before the cache counts as stale.
            let period =
                Duration::from_secs((max_age.borrow_and_update().as_secs() / 3).max(1)).min(WATCH_PERIOD);
            let (path, field_selector) = (R::RESOURCE.path(&self.namespace), R::field_selector());
            let query = Query { path, field_selector, label_selector: None, period };
            tokio::select! {
                _ = follow(&client, &query, &*self) => {}
                // Another address may be another cluster, where these tokens mean nothing.
                Ok(()) = moves.changed() => self.unload(),
                Ok(()) = max_age.changed() => {}
            }
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<R>> {
        self.records.read().get(name).cloned()
    }

    pub(super) fn just_removed(&self, name: &str) -> Option<Arc<R>> {
        let removed = self.removed.lock();
        let mut recent = removed.iter().rev().take_while(|(.., at)| at.elapsed() < REMOVED_FOR);
        recent.find(|(other, ..)| **other == *name).map(|(_, record, _)| record.clone())
    }

    /// Time since the records were last known to be current; `None` if there are none yet.
    pub(super) fn age(&self, now: Instant) -> Option<Duration> {
        let confirmed = Some(self.confirmed.load(Ordering::Acquire)).filter(|&at| at != NOT_LOADED)?;
        Some(now.saturating_duration_since(self.created + Duration::from_millis(confirmed)))
    }

    pub(super) fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    pub(super) fn last_silence(&self) -> Option<Instant> {
        *self.last_silence.lock()
    }

    fn unload(&self) {
        self.confirmed.store(NOT_LOADED, Ordering::Release);
        self.swap(Records::default());
    }

    fn swap(&self, records: Records<R>) {
        let count = records.len();
        let old = std::mem::replace(&mut *self.records.write(), records);
        self.announce(count);
        // Freed outside the lock, which every request takes.
        drop(old);
    }

    fn announce(&self, count: usize) {
        METRICS.cache_objects.get_or_create(&[("resource", R::RESOURCE.plural)]).set(count as i64);
        self.changes.send_replace(());
    }
}

impl<R: Record> Sink for Table<R> {
    type Record = R;

    fn decoder(&self) -> Decoder<R> {
        Box::new(R::decode)
    }

    async fn prepare(&self, client: &Client) -> Result<(), WatchError> {
        if R::RESOURCE.group.is_empty() {
            return Ok(());
        }
        let installed = crds::install_one(client, &self.namespace, R::RESOURCE).await;
        installed.map_err(|error| WatchError::Failed(error.to_string()))
    }

    fn replace(&self, all: Records<R>) {
        info!(resource = R::RESOURCE.plural, count = all.len(), "loaded the cache");
        *self.trouble.lock() = None;
        self.swap(all);
    }

    fn apply(&self, name: &str, record: Option<R>) {
        // Most events, our own writes of lastUsedAt among them, change nothing that we keep.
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
            removed.push_back((name, record, Instant::now()));
        }
        let count = records.len();
        drop(records);
        self.announce(count);
    }

    fn confirmed(&self) {
        self.confirmed.store(self.created.elapsed().as_millis() as u64, Ordering::Release);
    }

    fn failed(&self, error: &WatchError) {
        let resource = R::RESOURCE.plural;
        if error.is(StatusCode::NOT_FOUND) {
            self.unload();
        }
        if matches!(error, WatchError::Silent) {
            *self.last_silence.lock() = Some(Instant::now());
            self.changes.send_replace(());
        }
        let is_news = self.trouble.lock().replace(error.to_string()) != Some(error.to_string());
        if error.is(StatusCode::GONE) {
            info!(resource, "the watch's resourceVersion has expired; listing again");
        } else if is_news {
            warn!(resource, %error, "cannot keep the cache current; trying again");
        } else {
            debug!(resource, %error, "still cannot keep the cache current");
        }
    }
}
