//! The long-running mirror into one cluster, which lasts as long as the cluster's state stays the same.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tracing::{debug, error, warn};

use super::{
    cluster_match::SearchResult,
    cluster_state::ClusterState,
    clusters::Clusters,
    error::SyncError,
    feed::{DownstreamFeed, RancherFeed},
    heartbeat,
    key::Key,
    metrics::MirrorMetrics,
    options::MirrorOptions,
    plan::Facts,
    queue::Work,
    reconcile::Reconciler,
    registration::Registration,
    skip::UNPROVEN,
    step::Step,
    view::{Downstream, View},
    writer::{CONCURRENCY, Writer},
    wrong_cluster::WrongCluster,
};
use crate::apiserver::client::USUAL_WATCH;

/// The shortest time between two searches for a shared token.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// How often a wrong cluster id is logged.
const REMINDER_INTERVAL: Duration = Duration::from_secs(300);
/// How often the age of the directory's timestamp is checked while nothing changes.
const HEARTBEAT_CHECK_INTERVAL: Duration = Duration::from_hours(1);
/// How long to wait before each attempt to renew the timestamp, so that failing writes have time to show.
const HEARTBEAT_RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How long a watch may have been unconfirmed for the directory to count as current.
const HEARTBEAT_MAX_WATCH_AGE: Duration = Duration::from_mins(5);
/// How long a watch lasts in a fleet, where all watches go through Rancher's server. Load balancers usually
/// allow a minute.
const FLEET_WATCH: Duration = Duration::from_secs(50);
/// The workers that each cluster of a fleet always has. Only one takes bulk work, because a fleet that is
/// loading would otherwise hold a connection for each worker.
const FLEET_WORKERS: &[Work] = &[Work::Urgent, Work::Urgent, Work::Any];
/// How long an extra worker waits for a key before it exits.
const EXTRA_WORKER_IDLE_TIMEOUT: Duration = Duration::from_millis(100);

/// How long to wait at most before a failed write of the registration is retried.
const REGISTRATION_RETRY: Duration = Duration::from_secs(5);

/// The mirror into one cluster in one state. Unless the cluster is served, the mirror removes what was mirrored.
pub struct Mirror {
    pub feed: DownstreamFeed,
    reconciler: Reconciler,
    state: ClusterState,
    options: MirrorOptions,
    pub registration: Registration,
    /// In a fleet, the permits to work off a backlog. Each worker needs a connection, so only a few clusters at a
    /// time may have many workers.
    backlog_permits: Option<Arc<Semaphore>>,
}

impl Mirror {
    pub fn new(
        clusters: Clusters,
        rancher: Arc<RancherFeed>,
        state: ClusterState,
        options: MirrorOptions,
        backlog_permits: Option<Arc<Semaphore>>,
    ) -> Self {
        let period = if backlog_permits.is_some() { FLEET_WATCH } else { USUAL_WATCH };
        Self {
            registration: options.registration(&clusters.id),
            feed: DownstreamFeed::new(clusters, rancher, state == ClusterState::Served, period),
            reconciler: Reconciler::default(),
            state,
            options,
            backlog_permits,
        }
    }

    pub fn view(&self) -> View<'_> {
        self.feed.work_queue.sides.view()
    }

    /// Mirrors until the future is dropped. Dropping it is safe at any point, because the next start
    /// completes any unfinished work.
    pub async fn run(&self) {
        let writer = Writer::new(&self.feed.clusters, self.state, self.options.always);
        let own_workers =
            if self.backlog_permits.is_some() { FLEET_WORKERS } else { &[Work::Any; CONCURRENCY] };
        let work = async |kind: &Work| {
            loop {
                self.work_on(&writer, self.feed.work_queue.queue.next_of(*kind).await).await;
            }
        };
        tokio::join!(
            join_all(own_workers.iter().map(work)),
            self.work_off_backlogs(),
            self.feed.follow(),
            self.find_shared_token(),
            self.report_wrong_cluster(),
            self.renew_heartbeat(),
            self.keep_registration(),
            self.queue_all()
        );
    }

    async fn work_off_backlogs(&self) {
        let Some(turns) = &self.backlog_permits else { return };
        let queue = &self.feed.work_queue.queue;
        loop {
            queue.until_backlog().await;
            let _turn = turns.acquire().await;
            if !queue.has_backlog() {
                continue;
            }
            let clusters = self.feed.clusters.on_own_connections();
            let writer = Writer::new(&clusters, self.state, self.options.always);
            let work = async || {
                while let Ok(key) = timeout(EXTRA_WORKER_IDLE_TIMEOUT, queue.next()).await {
                    self.work_on(&writer, key).await;
                }
            };
            join_all((1..CONCURRENCY).map(|_| work())).await;
        }
    }

    async fn work_on(&self, writer: &Writer<'_>, key: Key) {
        let retry = match self.facts(&key) {
            // The future is boxed, so that an idle worker takes no memory.
            Some(facts) => Box::pin(self.reconciler.reconcile(writer, &key, facts)).await,
            // The key is queued again once its collections have been listed.
            None => None,
        };
        self.feed.work_queue.queue.done(key, retry);
        // A key that needs no write never waits, so the worker must yield to let the watches run.
        tokio::task::consume_budget().await;
    }

    fn facts(&self, key: &Key) -> Option<Facts> {
        let view = self.view();
        let may_work = view.covers(key, self.feed.on)
            && view.downstream.may_claim(key, &self.feed.clusters)
            && (self.feed.on || self.may_remove(&view.downstream));
        may_work.then(|| Facts::from_view(&view, key, self.feed.on))
    }

    fn may_remove(&self, downstream: &Downstream) -> bool {
        downstream.secrets.is_listed()
            && self.registration.other_installation(downstream, self.state).is_none()
    }

    /// Returns the write that the registration needs, once the cluster's id has been checked.
    pub fn registration_step(&self) -> Option<Step> {
        let downstream = self.view().downstream;
        let step =
            self.registration.step(downstream.secrets.get(&self.registration.name).as_deref(), self.feed.on);
        step.filter(|_| downstream.secrets.is_listed() && downstream.is_plausible(&self.feed.clusters))
    }

    /// Keeps this installation registered while the cluster is served, and unregistered while it is not.
    async fn keep_registration(&self) {
        let work_queue = &self.feed.work_queue;
        work_queue.until(|| self.view().downstream.secrets.is_listed()).await;
        if let Some(message) = self.registration.other_installation(&self.view().downstream, self.state) {
            warn!("{message}");
        }
        loop {
            work_queue.until(|| self.registration_step().is_some()).await;
            if let Some(step) = self.registration_step()
                && let Err(error) = Box::pin(self.feed.clusters.write(&step)).await
            {
                warn!(%error, "cannot record whether this installation serves the cluster; trying again");
            }
            let _ =
                timeout(REGISTRATION_RETRY, work_queue.until(|| self.registration_step().is_none())).await;
        }
    }

    /// Queues every key after each list: the first one, and each one that ends an outage.
    async fn queue_all(&self) {
        let work_queue = &self.feed.work_queue;
        loop {
            let round = work_queue.round();
            work_queue.queue.push_bulk(self.view().keys(self.feed.on));
            work_queue.until(|| work_queue.round() != round).await;
        }
    }

    /// Renews the directory's timestamp daily, for as long as the directory matches Rancher.
    async fn renew_heartbeat(&self) {
        let renewal = || heartbeat::renewal(&self.view(), self.feed.on);
        loop {
            if timeout(HEARTBEAT_CHECK_INTERVAL, self.feed.work_queue.until(|| renewal().is_some()))
                .await
                .is_err()
            {
                continue;
            }
            sleep(HEARTBEAT_RETRY_INTERVAL).await;
            let is_current = self.are_watches_current()
                && !self.feed.work_queue.queue.has_backlog()
                && !self.reconciler.is_directory_failing();
            if let Some(step) = renewal().filter(|_| is_current)
                && let Err(error) = Box::pin(self.feed.clusters.write(&step)).await
            {
                debug!(%error, "cannot mark the directory as current");
            }
        }
    }

    /// Searches for a shared token while none has been found, and requeues every key when the result changes.
    async fn find_shared_token(&self) {
        let work_queue = &self.feed.work_queue;
        let is_due = || {
            let downstream = self.view().downstream;
            downstream.tokens.is_listed()
                && downstream.secrets.is_listed()
                && downstream.shared_token.result() != SearchResult::Found
        };
        let mut reported = 0;
        loop {
            work_queue.until(is_due).await;
            let shared_token = self.view().downstream.shared_token.clone();
            let before = shared_token.result();
            let searched = Box::pin(self.feed.clusters.find_shared_token(&work_queue.sides)).await;
            if let Err(error) = &searched {
                debug!(%error, "cannot search for a token that Rancher also has");
            }
            if shared_token.result() == before {
                work_queue.touch()
            } else {
                work_queue.begin_round()
            }
            let count = self.view().unproven_leftovers(self.feed.on);
            if count > std::mem::replace(&mut reported, count) {
                warn!(count, "leaving copies that Rancher can no longer revoke: {UNPROVEN}");
            }
            let is_replaced = || !Arc::ptr_eq(&self.view().downstream.shared_token, &shared_token);
            if matches!(searched, Ok(0)) && !is_replaced() {
                // Every candidate has been tried, and only a change downstream can add another.
                work_queue.changed().await;
            }
            let _ = timeout(SEARCH_INTERVAL, work_queue.until(is_replaced)).await;
        }
    }

    /// Logs while the downstream cluster appears to be a different cluster, and requeues every key once that
    /// ends.
    async fn report_wrong_cluster(&self) {
        let work_queue = &self.feed.work_queue;
        loop {
            work_queue.until(|| self.wrong_cluster().is_some()).await;
            while let Some(sign) = self.wrong_cluster() {
                error!("{sign}");
                let _ = timeout(REMINDER_INTERVAL, work_queue.until(|| self.wrong_cluster().is_none())).await;
            }
            work_queue.begin_round();
        }
    }

    fn are_watches_current(&self) -> bool {
        [&self.feed.rancher.watches, &self.feed.watches]
            .iter()
            .all(|side| side.is_confirmed_within(HEARTBEAT_MAX_WATCH_AGE))
    }

    fn wrong_cluster(&self) -> Option<WrongCluster> {
        self.view().downstream.wrong_cluster(&self.feed.clusters)
    }

    /// Returns the problems on the downstream side.
    pub fn problems(&self) -> Vec<SyncError> {
        let mut problems = self.feed.watches.problems();
        problems.extend(self.wrong_cluster().map(|sign| Box::new(sign).into()));
        problems
    }

    pub fn is_listed(&self) -> bool {
        self.view().covers_all(self.feed.on)
    }

    pub fn metrics(&self) -> MirrorMetrics {
        let view = self.view();
        let on = self.feed.on;
        let has_sources = view.wants_directory(on) && view.rancher.memberships.is_available();
        let mut metrics = MirrorMetrics {
            is_on: on,
            skipped: self.reconciler.skipped(),
            unproven: view.unproven_leftovers(on) as i64,
            people: view.downstream.people.len() as i64,
            is_directory_followed: has_sources
                && view.downstream.covers_directory()
                && self.are_watches_current(),
            lag: self.feed.work_queue.queue.lag(),
            management_age: self.feed.rancher.watches.age(),
            downstream_age: self.feed.watches.age(),
            ..MirrorMetrics::default()
        };
        for problem in view.downstream.problems(&self.options.allow_reserved) {
            match problem {
                None => metrics.active += 1,
                Some(problem) => *metrics.inactive.entry(problem.state()).or_default() += 1,
            }
        }
        metrics
    }
}
