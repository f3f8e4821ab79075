//! The list-and-watch loop that keeps a cache of a collection current.
//!
//! kube's `watcher` cannot report how fresh its cache is, takes minutes to detect a dead watch, and fails a
//! whole list on one malformed object. In this loop, the cache counts as fresh only on the evidence that
//! [`FreshnessTracker`] accepts, any failure leads to a new list on a new connection, and each object is
//! decoded separately.
//!
//! A round is a checkpoint followed by a short watch, on the same connection. Both therefore reach the same
//! apiserver. An apiserver that has lost etcd fails the read, and the read makes a healthy apiserver ask etcd
//! for progress.

use std::{convert::Infallible, time::Duration};

use futures_util::{StreamExt, future::select_all};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tracing::{debug, info, warn};

use super::{
    api::Api,
    error::ApiError,
    events::{Change, events},
    freshness::Freshness,
    list::{Decode, Listed, Records},
    object::Object,
    rest::{backoff, within},
    sink::{Presence, Sink},
    tracker::{Checkpoint, Contradiction, FreshnessTracker, MetadataList, Revision, Timing},
    verify::{Corrections, Verifier},
};
use crate::apiserver::upstream::ReplyBody;

const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// The delay after a list that exceeded its size limit. The delay is long because each such list is
/// expensive.
const TOO_LARGE_RETRY: Duration = Duration::from_secs(15);
/// How long a new connection may stay silent before another is tried in parallel.
const STAGGER: Duration = Duration::from_secs(2);
const CONNECTIONS_TRIED: u32 = 6;

/// Keeps `sink` current and records its age in `freshness`. `what` names the collection in the log.
pub async fn follow(
    what: &str,
    api: &Api,
    sink: &impl Sink,
    freshness: &Freshness,
    mut max_age: watch::Receiver<Duration>,
) -> ! {
    let mut route_changes = api.client.upstream().route_changes();
    route_changes.mark_unchanged();
    let corrections = &Corrections::default();
    loop {
        let follower =
            Follower { what, api, sink, freshness, corrections, max_age: *max_age.borrow_and_update() };
        tokio::select! {
            biased;
            // A new route may lead to another cluster, where the cached records and their revision are
            // meaningless.
            Ok(()) = route_changes.changed() => follower.unload(),
            Ok(()) = max_age.changed() => {}
            _ = follower.run() => {}
        }
    }
}

struct Follower<'a, S: Sink> {
    what: &'a str,
    api: &'a Api,
    sink: &'a S,
    freshness: &'a Freshness,
    corrections: &'a Corrections<S::Record>,
    max_age: Duration,
}

impl<S: Sink> Follower<'_, S> {
    /// Returns how long each watch lasts, in whole seconds. Confirming freshness takes up to three periods.
    fn period(&self) -> Duration {
        Duration::from_secs(self.max_age.as_secs() / 4).clamp(SHORTEST_PERIOD, self.sink.longest_watch())
    }

    async fn run(&self) -> Infallible {
        let mut delays = backoff(LONGEST_RETRY);
        loop {
            let started = Instant::now();
            if let Err(error) = self.attempt().await {
                let is_too_large = matches!(error, ApiError::TooLarge(_));
                self.record_failure(error);
                if is_too_large {
                    sleep(TOO_LARGE_RETRY).await;
                }
            }
            if started.elapsed() > self.period() {
                delays = backoff(LONGEST_RETRY);
            }
            sleep(delays.next().unwrap_or(LONGEST_RETRY)).await;
        }
    }

    /// Lists and watches until an error occurs. Returns `Ok` if the error is routine and only needs a new
    /// list.
    async fn attempt(&self) -> Result<(), ApiError> {
        let asked_at = Instant::now();
        let (connection, presence) = self.connect().await?;
        if presence == Presence::Missing {
            self.load_empty(asked_at);
            return Ok(());
        }
        let Err(error) = self.list_and_watch(&connection).await;
        if error.is(StatusCode::GONE) {
            info!(resource = self.what, "the watch's resourceVersion has expired; listing again");
            return Ok(());
        }
        if error.is(StatusCode::NOT_FOUND) && presence == Presence::MayBeMissing {
            self.load_empty(asked_at);
            return Ok(());
        }
        if error.is(StatusCode::NOT_FOUND) {
            self.unload();
        }
        Err(error)
    }

    /// Finds a connection whose apiserver answers a consistent read. Some of the apiservers behind one
    /// address may not.
    async fn connect(&self) -> Result<(Api, Presence), ApiError> {
        let candidate = async |number: u32| {
            sleep(STAGGER * number).await;
            let connection = self.api.on_own_connection();
            let presence = self.sink.prepare(&connection).await?;
            if presence == Presence::Missing {
                return Ok((connection, presence));
            }
            match connection.checkpoint().await {
                Err(error) if !error.is(StatusCode::NOT_FOUND) => Err(error),
                _ => Ok((connection, presence)),
            }
        };
        select_all((0..CONNECTIONS_TRIED).map(|number| Box::pin(candidate(number)))).await.0
    }

    async fn list_and_watch(&self, connection: &Api) -> Result<Infallible, ApiError> {
        let decode = self.sink.decoder();
        let asked_at = Instant::now();
        let connections_made = connection.client.connections_made();
        // The requests are boxed, so that their futures take no memory during the watch.
        let mut list =
            Box::pin(connection.list_within(self.sink.size_limit(), move |object| decode(object))).await?;
        self.corrections.apply_to(&mut list);
        let Listed { records, metadata_list } = list;
        let timing = Timing { period: self.period(), max_age: self.max_age };
        let mut tracker = FreshnessTracker::new(metadata_list, timing, Instant::now());
        let first = Box::pin(connection.watch(tracker.start_watch(Instant::now()), self.period())).await?;
        self.load(records);
        if self.freshness.is_contradicted() {
            // A watch cache that has outlived an etcd restore would replay the lost history over this list.
            tracker.doubt(asked_at);
        } else {
            self.freshness.confirm(asked_at);
        }
        let tracker = &Mutex::new(tracker);
        let verifier = Verifier {
            api: self.api,
            sink: self.sink,
            queue: &self.freshness.verification_queue,
            corrections: self.corrections,
            tracker,
        };
        let rounds = Rounds {
            connection,
            shared: self.api,
            sink: self.sink,
            freshness: self.freshness,
            period: self.period(),
            tracker,
            verifier,
            list_due: Notify::new(),
            completed_list: Mutex::default(),
        };
        rounds.run(first, connections_made).await
    }

    fn load(&self, records: Records<S::Record>) {
        if self.freshness.replace_problem(None).is_some() {
            info!("can read {} again", self.what);
        }
        self.sink.replace(records);
    }

    fn load_empty(&self, as_of: Instant) {
        self.load(Records::default());
        self.freshness.confirm(as_of);
    }

    fn unload(&self) {
        self.freshness.unload();
        self.corrections.clear();
        self.sink.clear();
    }

    fn record_failure(&self, error: ApiError) {
        if self.freshness.replace_problem(Some(error.clone())).as_ref() == Some(&error) {
            debug!(%error, "still cannot read {}", self.what);
        } else {
            warn!(%error, "cannot read {}; trying again", self.what);
        }
        self.sink.failed(&error);
    }
}

/// The minimum time between two watches, so that watches which end immediately cannot cause a busy loop.
const SHORTEST_ROUND: Duration = Duration::from_millis(500);
/// How much longer than its period a watch may be silent before it counts as dead.
const SILENCE_GRACE: Duration = Duration::from_secs(10);
/// How long the watch may take to deliver the changes that a metadata list has shown.
const CATCH_UP: Duration = Duration::from_secs(5);
const CATCH_UP_POLL: Duration = Duration::from_millis(200);

pub(super) struct Rounds<'a, S: Sink> {
    pub connection: &'a Api,
    /// The shared connection, for a large metadata list. Any apiserver may answer that list, and the list
    /// must not delay events.
    pub shared: &'a Api,
    pub sink: &'a S,
    pub freshness: &'a Freshness,
    pub period: Duration,
    pub tracker: &'a Mutex<FreshnessTracker>,
    pub verifier: Verifier<'a, S>,
    pub list_due: Notify,
    /// A metadata list that was read in place of a checkpoint, and that has not been compared yet.
    pub completed_list: Mutex<Option<MetadataList>>,
}

impl<S: Sink> Rounds<'_, S> {
    /// Runs rounds, starting with the `first` watch, until an error occurs. `connections_made` is the count
    /// from before the list.
    pub async fn run(&self, first: ReplyBody, connections_made: usize) -> Result<Infallible, ApiError> {
        tokio::select! {
            broken = self.watch(first, connections_made) => broken,
            contradicted = self.compare_lists() => contradicted,
            never = self.verifier.run() => Ok(never),
        }
    }

    async fn watch(&self, mut body: ReplyBody, mut connections_made: usize) -> Result<Infallible, ApiError> {
        loop {
            let opened = Instant::now();
            self.read_events(body).await?;
            self.tracker.lock().end_round(Instant::now());
            self.verifier.review_corrections(self.period);
            if let Some(rest) = SHORTEST_ROUND.checked_sub(opened.elapsed()) {
                sleep(rest).await;
            }
            // The requests are boxed, so that their futures take no memory during the watch.
            let checkpoint = Box::pin(self.checkpoint()).await?;
            let start = self.tracker.lock().start_watch(Instant::now());
            body = Box::pin(self.connection.watch(start, self.period)).await?;

            let mut tracker = self.tracker.lock();
            if connections_made != self.connection.client.connections_made() {
                connections_made = self.connection.client.connections_made();
                tracker.doubt(Instant::now());
            }
            if let Some(as_of) = tracker.begin_round(checkpoint)? {
                self.freshness.confirm(as_of);
            }
            if self.completed_list.lock().is_some() {
                self.list_due.notify_one();
            } else if tracker.needs_list(self.freshness.unconfirmed_for()) {
                tracker.begin_list(Instant::now());
                self.list_due.notify_one();
            }
        }
    }

    /// Reads etcd's revision. If a one-page metadata list is due, that list also serves as the checkpoint and
    /// needs no other connection.
    async fn checkpoint(&self) -> Result<Checkpoint, ApiError> {
        let is_list_due = {
            let tracker = self.tracker.lock();
            tracker.is_small() && tracker.needs_list(self.freshness.unconfirmed_for())
        };
        if !is_list_due {
            return self.connection.checkpoint().await;
        }
        let asked_at = Instant::now();
        self.tracker.lock().begin_list(asked_at);
        let metadata_list = self.connection.metadata_list(self.sink.size_limit().max_bytes).await?;
        Ok(self.completed_list.lock().insert(metadata_list).to_checkpoint(asked_at))
    }

    async fn read_events(&self, body: ReplyBody) -> Result<(), ApiError> {
        let mut events = events(body);
        let decode = self.sink.decoder();
        while let Some(event) = within(self.period + SILENCE_GRACE, events.next()).await? {
            let (change, object) = event?;
            let revision = object.revision().ok_or(ApiError::Malformed)?;
            if change != Change::Bookmark {
                self.apply(&change, &object, revision, &*decode);
                self.sink.check_size()?;
            }
            if let Some(as_of) = self.tracker.lock().advance(revision) {
                self.freshness.confirm(as_of);
            }
        }
        Ok(())
    }

    fn apply(&self, change: &Change, object: &Object, revision: Revision, decode: &Decode<S::Record>) {
        let key = object.key(self.connection.spans_namespaces);
        let mut tracker = self.tracker.lock();
        if tracker.has_seen(&key, revision) {
            return;
        }
        let is_deleted = *change == Change::Deleted;
        if !self.verifier.corrections.supersede(&key, change, revision) {
            self.sink.apply(&key, if is_deleted { None } else { decode(object) });
        }
        if is_deleted { tracker.deleted(&key, revision) } else { tracker.written(&key, revision) }
    }

    async fn compare_lists(&self) -> Result<Infallible, ApiError> {
        loop {
            self.list_due.notified().await;
            let taken = self.completed_list.lock().take();
            let metadata_list = match taken {
                Some(metadata_list) => Ok(metadata_list),
                None => Box::pin(self.shared.metadata_list(self.sink.size_limit().max_bytes)).await,
            };
            match metadata_list {
                Ok(metadata_list) => self.freshness.confirm(self.await_agreement(&metadata_list).await?),
                // A failed list says nothing about the watch. The cache keeps ageing, and the next round
                // tries again.
                Err(error) => {
                    warn!(%error, resource = self.shared.resource.plural, "cannot check the watch against a list")
                }
            }
            self.tracker.lock().end_list();
        }
    }

    async fn await_agreement(&self, metadata_list: &MetadataList) -> Result<Instant, Contradiction> {
        let deadline = Instant::now() + CATCH_UP.min(self.period);
        loop {
            let result = self.tracker.lock().compare(metadata_list);
            if result.is_ok() || Instant::now() >= deadline {
                return result;
            }
            sleep(CATCH_UP_POLL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, atomic::Ordering::Relaxed};

    use serde_json::json;

    use super::*;
    use crate::{
        apiserver::client::{SECRETS, testing::Apiserver},
        common::util::testing::eventually,
    };

    const MAX_AGE: Duration = Duration::from_secs(60);

    /// A cache that holds only the names of its objects.
    #[derive(Default)]
    struct Names {
        records: Mutex<Records<()>>,
        freshness: Freshness,
    }

    impl Sink for Names {
        type Record = ();

        fn decoder(&self) -> Arc<Decode<()>> {
            Arc::new(|_| Some(()))
        }

        async fn prepare(&self, _: &Api) -> Result<Presence, ApiError> {
            Ok(Presence::Required)
        }

        fn replace(&self, all: Records<()>) {
            *self.records.lock() = all;
        }

        fn apply(&self, name: &str, record: Option<()>) {
            match record {
                Some(()) => self.records.lock().insert(name.into(), Arc::new(())),
                None => self.records.lock().remove(name),
            };
        }
    }

    impl Names {
        fn has(&self, name: &str) -> bool {
            self.records.lock().contains_key(name)
        }

        fn is_fresh(&self) -> bool {
            self.freshness.age(Instant::now()).is_some_and(|age| age <= MAX_AGE)
        }
    }

    /// Starts an apiserver that has the Secret `a`, and a cache that has loaded that Secret.
    async fn start() -> (Apiserver, Arc<Names>) {
        let apiserver = Apiserver::start();
        apiserver.store().put("secrets", "a", &json!({}));
        let api = Api::new(&apiserver.client().await, SECRETS, Some("default"));
        let names = Arc::new(Names::default());
        let sink = names.clone();
        tokio::spawn(async move {
            let (_sender, max_age) = watch::channel(MAX_AGE);
            follow("secrets", &api, &*sink, &sink.freshness, max_age).await
        });
        eventually(1, "the cache loads", || names.has("a") && names.is_fresh()).await;
        (apiserver, names)
    }

    #[tokio::test(start_paused = true)]
    async fn changes_arrive_and_an_idle_cache_stays_fresh_with_few_requests() {
        let (apiserver, names) = start().await;
        apiserver.store().put("secrets", "b", &json!({}));
        apiserver.store().delete("secrets", "a");
        eventually(1, "both changes arrive", || names.has("b") && !names.has("a")).await;
        apiserver.store().requests = 0;
        for _ in 0..600 {
            sleep(Duration::from_secs(1)).await;
            assert!(names.is_fresh());
        }
        assert!(apiserver.store().requests <= 100, "each period of 15 s needs about two requests");
    }

    #[tokio::test(start_paused = true)]
    async fn a_cache_whose_apiserver_is_down_keeps_its_records_becomes_stale_and_recovers() {
        let (apiserver, names) = start().await;
        apiserver.server.refuses_connections.store(true, Relaxed);
        apiserver.server.close_connections();
        apiserver.store().delete("secrets", "a");
        sleep(MAX_AGE + Duration::from_secs(1)).await;
        assert!(names.has("a") && !names.is_fresh() && names.freshness.problem().is_some());

        apiserver.server.refuses_connections.store(false, Relaxed);
        eventually(3, "the cache recovers", || !names.has("a") && names.is_fresh()).await;
        assert!(names.freshness.problem().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_watch_is_replaced_by_a_new_list() {
        let (apiserver, names) = start().await;
        apiserver.store().are_watches_stuck = true;
        apiserver.store().delete("secrets", "a");
        eventually(30, "the deletion arrives", || !names.has("a")).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_lost_event_is_noticed_within_the_maximum_age() {
        let (apiserver, names) = start().await;
        apiserver.store().delete_without_event("secrets", "a");
        eventually(MAX_AGE.as_secs(), "the deletion is noticed", || !names.has("a")).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_forbidden_collection_is_retried_with_backoff_and_a_missing_one_is_unloaded() {
        let (apiserver, names) = start().await;
        apiserver.store().failures.insert("secrets", 403);
        let is_forbidden = || names.freshness.problem().is_some_and(|error| error.is(StatusCode::FORBIDDEN));
        eventually(16, "the failure is recorded", is_forbidden).await;
        apiserver.store().requests = 0;
        sleep(Duration::from_secs(60)).await;
        assert!(names.has("a") && (20..=70).contains(&apiserver.store().requests));

        apiserver.store().failures.insert("secrets", 404);
        eventually(3, "the cache is unloaded", || !names.has("a") && !names.is_fresh()).await;
    }
}
