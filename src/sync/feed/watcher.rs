//! Watching one collection into its table, and tracking the health of one side's watches.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::{sync::watch, time::Instant};

use crate::{
    apiserver::client::{Api, ApiError, Decode, Freshness, Presence, Records, Sink, SizeLimit, follow},
    sync::{
        collection::Collection,
        error::SyncError,
        reader::Reader,
        record::{IndexKey, Record},
        view::Table,
    },
};

/// The maximum age of a watch's last confirmation, which determines how often freshness is confirmed.
const MAX_AGE: Duration = Duration::from_secs(300);

/// An event that concerns a whole collection.
#[derive(Clone, Copy, PartialEq)]
pub enum CollectionEvent {
    /// The collection was listed.
    Listed,
    /// The collection's records were discarded.
    Cleared,
    Failed,
}

/// The owner of one side's tables and watches.
pub trait Watcher: Sync + Sized {
    type View: Send + Sync;

    fn reader(&self) -> &impl Reader;

    fn view(&self) -> &RwLock<Self::View>;

    fn watches(&self) -> &WatchHealth;

    /// Returns how long each watch lasts.
    fn period(&self) -> Duration;

    fn prepare(&self, of: Collection, api: &Api) -> impl Future<Output = Result<Presence, ApiError>> + Send;

    /// Is called when a record changes, with the index keys of its old and new versions.
    fn changed(&self, of: Collection, name: &str, index_keys: &[IndexKey<'_>]);

    fn turned(&self, of: Collection, turn: CollectionEvent);
}

/// Keeps one of `watcher`'s tables current until the future is dropped.
pub async fn keep<W: Watcher, R: Record>(watcher: &W, table: fn(&mut W::View) -> &mut Table<R>) {
    let freshness = Arc::new(Freshness::default());
    watcher.watches().0.lock().insert(R::COLLECTION, freshness.clone());
    let api = watcher.reader().api(R::COLLECTION);
    let what = R::COLLECTION.to_string();
    follow(&what, &api, &Feed { watcher, table }, &freshness, watch::channel(MAX_AGE).1).await
}

/// The freshness and last error of each of one side's watches.
#[derive(Default)]
pub struct WatchHealth(Mutex<BTreeMap<Collection, Arc<Freshness>>>);

impl WatchHealth {
    pub fn problem(&self, of: Collection) -> Option<ApiError> {
        self.0.lock().get(&of)?.problem()
    }

    /// Returns whether a collection has been listed, or an attempt to list it has failed.
    pub fn was_attempted(&self, of: Collection) -> bool {
        let watches = self.0.lock();
        watches.get(&of).is_some_and(|watch| watch.problem().is_some() || watch.age(Instant::now()).is_some())
    }

    /// Queues one object to be checked against the datastore. If the queue is full, the token's next use
    /// tries again.
    pub fn verify_soon(&self, of: Collection, name: &str) {
        if let Some(freshness) = self.0.lock().get(&of) {
            freshness.verify_soon(name);
        }
    }

    /// Returns the errors of the watches that tokens depend on.
    pub fn problems(&self) -> Vec<SyncError> {
        let needed = self.needed().into_iter();
        needed.filter_map(|(of, freshness)| Some(SyncError::Read(of, freshness.problem()?))).collect()
    }

    /// Returns the time since the oldest of the watches that tokens depend on was confirmed.
    pub fn age(&self) -> Duration {
        self.needed().iter().map(|(_, freshness)| freshness.unconfirmed_for()).max().unwrap_or_default()
    }

    /// Returns whether every watch, including those for the directory, works and was confirmed within `age`.
    pub fn is_confirmed_within(&self, age: Duration) -> bool {
        let is_confirmed =
            |freshness: &Arc<Freshness>| freshness.problem().is_none() && freshness.unconfirmed_for() <= age;
        self.0.lock().values().all(is_confirmed)
    }

    fn needed(&self) -> Vec<(Collection, Arc<Freshness>)> {
        let mut all: Vec<_> = self.0.lock().clone().into_iter().collect();
        all.retain(|(of, freshness)| {
            !of.is_of_directory() && freshness.problem().is_none_or(|error| !of.is_absent(&error))
        });
        all
    }
}

/// The sink for one table.
struct Feed<'a, W: Watcher, R> {
    watcher: &'a W,
    table: fn(&mut W::View) -> &mut Table<R>,
}

impl<W: Watcher, R: Record> Feed<'_, W, R> {
    /// Runs `work` on the table. The watcher must be notified only afterwards, because it reads the view.
    fn with_table<T>(&self, work: impl FnOnce(&mut Table<R>) -> T) -> T {
        work((self.table)(&mut self.watcher.view().write()))
    }

    fn announce(&self, name: &str, old: Option<&Arc<R>>, new: Option<&Arc<R>>) {
        if old != new {
            let mut index_keys: Vec<_> =
                old.into_iter().chain(new).flat_map(|record| record.index_keys()).collect();
            index_keys.dedup();
            self.watcher.changed(R::COLLECTION, name, &index_keys);
        }
    }
}

impl<W: Watcher, R: Record> Sink for Feed<'_, W, R> {
    type Record = R;

    fn decoder(&self) -> Arc<Decode<R>> {
        let id = self.watcher.reader().cluster().cloned();
        Arc::new(move |object| R::read(object, id.as_ref()))
    }

    fn longest_watch(&self) -> Duration {
        self.watcher.period()
    }

    fn size_limit(&self) -> SizeLimit<R> {
        self.watcher.reader().size_limit()
    }

    fn check_size(&self) -> Result<(), ApiError> {
        self.size_limit().check(self.with_table(|table| table.size()))
    }

    async fn prepare(&self, api: &Api) -> Result<Presence, ApiError> {
        self.watcher.prepare(R::COLLECTION, api).await
    }

    fn replace(&self, all: Records<R>) {
        if let Some(old) = self.with_table(|table| table.replace(all.clone())) {
            for name in old.keys().chain(all.keys().filter(|name| !old.contains_key(*name))) {
                self.announce(name, old.get(name), all.get(name));
            }
        }
        self.watcher.turned(R::COLLECTION, CollectionEvent::Listed);
    }

    fn apply(&self, name: &str, record: Option<R>) {
        let new = record.map(Arc::new);
        let old = self.with_table(|table| table.set(name, new.clone()));
        self.announce(name, old.as_ref(), new.as_ref());
    }

    fn clear(&self) {
        self.with_table(std::mem::take);
        self.watcher.turned(R::COLLECTION, CollectionEvent::Cleared);
    }

    fn failed(&self, error: &ApiError) {
        self.watcher.reader().failed_read(R::COLLECTION, error.clone());
        self.watcher.turned(R::COLLECTION, CollectionEvent::Failed);
    }
}
