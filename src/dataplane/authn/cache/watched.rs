//! The part that all watched caches share: their tasks, their maximum age, and the refusal while they are stale.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{sync::watch, task::JoinSet, time::Instant};

use crate::{
    apiserver::client::{Api, ApiError, Freshness, Resource, Sink, follow},
    common::refusal::{Reason, Refusal},
};

/// The watches that fill one cache. The cache is only as fresh as its oldest collection, and it is trusted for
/// at most `limits.maxCacheAge`. Dropping this value stops the watches.
pub struct WatchedCache {
    /// The name of the cache in refusals, such as "the token cache".
    name: &'static str,
    max_age: watch::Sender<Duration>,
    /// A copy of `max_age` in milliseconds, which requests read without taking the channel's lock.
    max_age_millis: AtomicU64,
    collections: Vec<(Resource, Arc<Freshness>)>,
    tasks: JoinSet<()>,
}

impl WatchedCache {
    pub(super) fn new(name: &'static str, max_age: Duration) -> Self {
        Self {
            name,
            max_age: watch::Sender::new(max_age),
            max_age_millis: AtomicU64::new(max_age.as_millis() as u64),
            collections: Vec::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Starts a task that keeps `sink` current with the collection `api`.
    pub(super) fn watch(mut self, api: Api, sink: Arc<impl Sink + Send + 'static>) -> Self {
        let freshness = Arc::new(Freshness::default());
        let max_age = self.max_age.subscribe();
        self.collections.push((api.resource, freshness.clone()));
        self.tasks.spawn(async move { follow(api.resource.plural, &api, &*sink, &freshness, max_age).await });
        self
    }

    pub fn set_max_age(&self, max_age: Duration) {
        self.max_age.send_if_modified(|current| std::mem::replace(current, max_age) != max_age);
        self.max_age_millis.store(max_age.as_millis() as u64, Relaxed);
    }

    fn max_age(&self) -> Duration {
        Duration::from_millis(self.max_age_millis.load(Relaxed))
    }

    /// Returns the age of the oldest collection, or `None` until all collections are loaded.
    pub fn age(&self, now: Instant) -> Option<Duration> {
        let mut ages = self.collections.iter().map(|(_, freshness)| freshness.age(now));
        ages.try_fold(Duration::ZERO, |oldest, age| Some(oldest.max(age?)))
    }

    /// Returns how much longer the cache may be trusted if the apiserver does not confirm it again.
    pub fn trusted_for(&self, now: Instant) -> Result<Duration, Refusal> {
        let age = self.age(now);
        age.and_then(|age| self.max_age().checked_sub(age)).ok_or_else(|| self.unavailable(age))
    }

    /// Returns whether the first lists are still running and none has failed.
    pub fn is_loading(&self) -> bool {
        self.last_error().is_none() && self.age(Instant::now()).is_none()
    }

    /// Returns one line for each collection that is not loaded or is stale.
    pub fn problems(&self) -> Vec<String> {
        let max_age = self.max_age();
        let collections = self.collections.iter();
        collections
            .filter_map(|(resource, freshness)| freshness.shortfall(resource.plural, max_age))
            .collect()
    }

    /// Returns whether a watch has timed out since `moment`.
    pub fn went_silent_since(&self, moment: Instant) -> bool {
        self.collections.iter().any(|(_, freshness)| freshness.went_silent_since(moment))
    }

    /// Returns how often an object that is in use is checked against the datastore. Two checks can fail within
    /// the maximum age.
    pub fn verification_interval(&self) -> Duration {
        self.max_age() / 3
    }

    /// Queues one object to be checked against the datastore. Returns false if the queue is full.
    pub fn verify_soon(&self, resource: Resource, name: &str) -> bool {
        self.collections
            .iter()
            .any(|(watched, freshness)| *watched == resource && freshness.verify_soon(name))
    }

    fn last_error(&self) -> Option<ApiError> {
        self.collections.iter().find_map(|(_, freshness)| freshness.problem())
    }

    #[cold]
    fn unavailable(&self, age: Option<Duration>) -> Refusal {
        let refusal = |state: &str| Refusal::new(Reason::CacheUnavailable, format!("{} {state}", self.name));
        match (age, self.last_error()) {
            (None, None) => refusal("is still loading").retry_soon(),
            (None, Some(error)) => refusal("is not loaded; the proxy's log and `ace-proxy doctor` say why")
                .with_detail(error.to_string()),
            (Some(age), _) => refusal(&format!(
                "is stale: the apiserver has not confirmed it for {} s, so it is not trusted",
                age.as_secs()
            )),
        }
    }

    /// Marks the cache as current although its watches have not run.
    #[cfg(feature = "bench")]
    pub fn assume_current(&self) {
        self.collections.iter().for_each(|(_, freshness)| freshness.assume_current());
    }
}
