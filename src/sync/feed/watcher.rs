//! Following one collection into its table.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::StatusCode;
use parking_lot::{Mutex, RwLock};
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use crate::{
    k8s::{Api, ApiError, Decode, Freshness, Presence, Records, Sink, SizeLimit, follow},
    sync::{
        collection::Collection,
        error::SyncError,
        reader::Reader,
        record::{Heading, Record},
        view::Table,
    },
};

/// How old a watch's last confirmation may be. It sets how often that is asked for.
const MAX_AGE: Duration = Duration::from_secs(300);

/// What has happened to a collection as a whole.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    /// It was listed, or turned out to be withheld.
    Listed,
    /// Its records were forgotten.
    Cleared,
    Failed,
}

/// The owner of one side's tables.
pub trait Watcher: Sync + Sized {
    type View: Send + Sync;

    fn reader(&self) -> &impl Reader;

    fn view(&self) -> &RwLock<Self::View>;

    fn followed(&self) -> &Followed;

    /// How long a watch lasts, and so how often something that is withheld is tried again.
    fn period(&self) -> Duration;

    fn prepare(&self, of: Collection, api: &Api) -> impl Future<Output = Result<Presence, ApiError>> + Send;

    /// Hears of a record that has changed, with the headings that it had and has.
    fn changed(&self, of: Collection, name: &str, headings: &[Heading<'_>]);

    fn turned(&self, of: Collection, turn: Turn);
}

/// Keeps one of `watcher`'s tables current, for ever.
pub async fn keep<W: Watcher, R: Record>(watcher: &W, table: fn(&mut W::View) -> &mut Table<R>) {
    let freshness = Arc::new(Freshness::default());
    watcher.followed().0.lock().insert(R::COLLECTION, freshness.clone());
    let api = watcher.reader().api(R::COLLECTION);
    let what = R::COLLECTION.to_string();
    follow(&what, &api, &Feed { watcher, table }, &freshness, watch::channel(MAX_AGE).1).await
}

/// How each of one side's watches stands.
#[derive(Default)]
pub struct Followed(Mutex<BTreeMap<Collection, Arc<Freshness>>>);

impl Followed {
    pub fn problem(&self, of: Collection) -> Option<ApiError> {
        self.0.lock().get(&of)?.problem()
    }

    /// Asks for one object to be checked against the datastore. If too many are waiting, its next use asks again.
    pub fn verify_soon(&self, of: Collection, name: &str) {
        if let Some(freshness) = self.0.lock().get(&of) {
            freshness.verify_soon(name);
        }
    }

    /// What cannot be read, of all that tokens depend on.
    pub fn problems(&self) -> Vec<SyncError> {
        let needed = self.needed().into_iter();
        needed.filter_map(|(of, freshness)| Some(SyncError::Read(of, freshness.problem()?))).collect()
    }

    /// The time since the quietest of those watches was last known to be current.
    pub fn age(&self) -> Duration {
        self.needed().iter().map(|(_, freshness)| freshness.unconfirmed_for()).max().unwrap_or_default()
    }

    /// Whether every watch that is allowed, those of the directory too, works and was confirmed within `age`.
    pub fn is_confirmed_within(&self, age: Duration) -> bool {
        self.0.lock().iter().all(|(of, freshness)| match freshness.problem() {
            Some(error) => of.is_withheld_by(&error),
            None => freshness.unconfirmed_for() <= age,
        })
    }

    fn needed(&self) -> Vec<(Collection, Arc<Freshness>)> {
        let mut all: Vec<_> = self.0.lock().clone().into_iter().collect();
        all.retain(|(of, freshness)| {
            !of.is_of_directory() && freshness.problem().is_none_or(|error| !of.is_withheld_by(&error))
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
    /// Works on the table. The watcher is told only afterwards, since it reads the view.
    fn with_table<T>(&self, work: impl FnOnce(&mut Table<R>) -> T) -> T {
        work((self.table)(&mut self.watcher.view().write()))
    }

    fn announce(&self, name: &str, old: Option<&Arc<R>>, new: Option<&Arc<R>>) {
        if old != new {
            let mut headings: Vec<_> =
                old.into_iter().chain(new).flat_map(|record| record.headings()).collect();
            headings.dedup();
            self.watcher.changed(R::COLLECTION, name, &headings);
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
        if self.with_table(|table| table.is_withheld) {
            sleep(self.watcher.period()).await;
        }
        self.watcher.prepare(R::COLLECTION, api).await
    }

    fn replace(&self, all: Records<R>) {
        if let Some(old) = self.with_table(|table| table.replace(all.clone())) {
            for name in old.keys().chain(all.keys().filter(|name| !old.contains_key(*name))) {
                self.announce(name, old.get(name), all.get(name));
            }
        }
        self.watcher.turned(R::COLLECTION, Turn::Listed);
    }

    fn apply(&self, name: &str, record: Option<R>) {
        let new = record.map(Arc::new);
        let old = self.with_table(|table| table.set(name, new.clone()));
        self.announce(name, old.as_ref(), new.as_ref());
    }

    fn clear(&self) {
        self.with_table(Table::clear);
        self.watcher.turned(R::COLLECTION, Turn::Cleared);
    }

    fn failed(&self, error: &ApiError) {
        let of = R::COLLECTION;
        let is_bearable = self.watcher.reader().failed_read(of, error.clone()).is_bearable();
        if !is_bearable || self.with_table(|table| std::mem::replace(&mut table.is_withheld, true)) {
            return self.watcher.turned(of, Turn::Failed);
        }
        let cost = of.cost_if_withheld().unwrap_or_default();
        if error.is(StatusCode::FORBIDDEN) {
            warn!("may not read {of}, so {cost}; upgrade the chart to grant it");
        } else {
            warn!("there are no {of}, so {cost}");
        }
        self.watcher.turned(of, Turn::Listed);
    }
}
