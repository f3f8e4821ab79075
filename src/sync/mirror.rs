//! Mirroring into one cluster, for one position of its switch.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tracing::{debug, error, warn};

use super::{
    clusters::Clusters,
    error::SyncError,
    evidence::Verdict,
    feed::{DownstreamFeed, RancherFeed},
    key::Key,
    mark,
    metrics::Reading,
    plan::Facts,
    queue::Work,
    reconcile::Ledger,
    skip::UNPROVEN,
    view::View,
    writer::{CONCURRENCY, Writer},
    wrong_cluster::WrongCluster,
};
use crate::k8s::USUAL_WATCH;

/// How often evidence is looked for while there is none.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// How often a wrong cluster id is logged.
const REMINDER_INTERVAL: Duration = Duration::from_secs(300);
/// How often the age of the directory's mark is looked at while nothing changes.
const MARK_CHECK_INTERVAL: Duration = Duration::from_hours(1);
/// How long to wait before each attempt to renew the mark, so that failing writes have time to show.
const MARK_RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How long a watch may have gone unconfirmed when the mark is renewed.
const MARK_MAX_WATCH_AGE: Duration = Duration::from_mins(5);
/// How long a watch lasts in a fleet, where all of them go through Rancher's server. Load balancers allow a minute.
const FLEET_WATCH: Duration = Duration::from_secs(50);
/// The workers that each cluster of a fleet has for itself. It borrows more for a backlog. Only one takes bulk work, or
/// a fleet that is loading would hold a connection for each.
const FLEET_WORKERS: &[Work] = &[Work::Urgent, Work::Urgent, Work::Any];
/// How long a borrowed worker waits for a key before it leaves.
const BORROWED_PATIENCE: Duration = Duration::from_millis(100);

/// What sets one cluster of a fleet apart from a cluster that has the process to itself.
pub struct FleetShare {
    /// Turns at working off a backlog. Each worker has a connection, so not every cluster can have many at once.
    pub backlog_turns: Arc<Semaphore>,
    /// The installation's own Secret, which is no token's.
    pub registration: Key,
}

pub struct Mirror {
    pub feed: DownstreamFeed,
    ledger: Ledger,
    always: bool,
    share: Option<FleetShare>,
}

impl Mirror {
    pub fn new(
        clusters: Clusters,
        rancher: Arc<RancherFeed>,
        on: bool,
        always: bool,
        share: Option<FleetShare>,
    ) -> Self {
        let period = if share.is_some() { FLEET_WATCH } else { USUAL_WATCH };
        Self {
            feed: DownstreamFeed::new(clusters, rancher, on, period),
            ledger: Ledger::default(),
            always,
            share,
        }
    }

    pub fn view(&self) -> View<'_> {
        self.feed.inbox.sides.view()
    }

    /// Mirrors for ever. It may be dropped at any point: the next start takes up whatever was left half done.
    pub async fn run(&self) {
        let writer = Writer::new(&self.feed.clusters, self.feed.on, self.always);
        let own_workers = if self.share.is_some() { FLEET_WORKERS } else { &[Work::Any; CONCURRENCY] };
        let work = async |kind: &Work| {
            loop {
                self.work_on(&writer, self.feed.inbox.queue.next_of(*kind).await).await;
            }
        };
        tokio::join!(
            join_all(own_workers.iter().map(work)),
            self.work_off_backlogs(),
            self.feed.follow(),
            self.seek_evidence(),
            self.report_wrong_cluster(),
            self.renew_mark(),
            self.queue_all()
        );
    }

    async fn work_off_backlogs(&self) {
        let Some(share) = &self.share else { return };
        let queue = &self.feed.inbox.queue;
        loop {
            queue.until_backlog().await;
            let _turn = share.backlog_turns.acquire().await;
            if !queue.has_backlog() {
                continue;
            }
            let clusters = self.feed.clusters.on_own_connections();
            let writer = Writer::new(&clusters, self.feed.on, self.always);
            let work = async || {
                while let Ok(key) = timeout(BORROWED_PATIENCE, queue.next()).await {
                    self.work_on(&writer, key).await;
                }
            };
            join_all((1..CONCURRENCY).map(|_| work())).await;
        }
    }

    async fn work_on(&self, writer: &Writer<'_>, key: Key) {
        let retry = match self.facts(&key) {
            // Boxed, so that a worker who waits takes no room.
            Some(facts) => Box::pin(self.ledger.reconcile(writer, &key, facts)).await,
            // It is queued again once the view covers it.
            None => None,
        };
        self.feed.inbox.queue.done(key, retry);
        // Keys that need no write never wait, and must not keep the watches from running.
        tokio::task::consume_budget().await;
    }

    fn facts(&self, key: &Key) -> Option<Facts> {
        let view = self.view();
        let is_spared = self.share.as_ref().is_some_and(|share| share.registration == *key);
        let may_work = view.covers(key, self.feed.on) && view.downstream.may_claim(key, &self.feed.clusters);
        (may_work && !is_spared).then(|| Facts::from_view(&view, key, self.feed.on))
    }

    /// Goes over everything after each list: the first, and each that ends an outage.
    async fn queue_all(&self) {
        let inbox = &self.feed.inbox;
        loop {
            let round = inbox.round();
            inbox.queue.push_bulk(self.view().keys(self.feed.on));
            inbox.until(|| inbox.round() != round).await;
        }
    }

    /// Renews the directory's mark daily, for as long as the directory follows Rancher.
    async fn renew_mark(&self) {
        let renewal = || mark::renewal(&self.view(), self.feed.on);
        loop {
            if timeout(MARK_CHECK_INTERVAL, self.feed.inbox.until(|| renewal().is_some())).await.is_err() {
                continue;
            }
            sleep(MARK_RETRY_INTERVAL).await;
            let is_current = self.feed.rancher.followed.is_confirmed_within(MARK_MAX_WATCH_AGE)
                && self.feed.followed.is_confirmed_within(MARK_MAX_WATCH_AGE)
                && !self.feed.inbox.queue.has_backlog()
                && !self.ledger.is_directory_failing();
            if let Some(step) = renewal().filter(|_| is_current)
                && let Err(error) = Box::pin(self.feed.clusters.write(&step)).await
            {
                debug!(%error, "cannot mark the directory as current");
            }
        }
    }

    /// Looks for evidence whenever there is none, and has everything gone over when the verdict changes.
    async fn seek_evidence(&self) {
        let inbox = &self.feed.inbox;
        let is_due = || {
            let downstream = self.view().downstream;
            downstream.tokens.is_listed()
                && downstream.secrets.is_listed()
                && downstream.evidence.verdict() != Verdict::Found
        };
        let mut reported = 0;
        loop {
            inbox.until(is_due).await;
            let evidence = self.view().downstream.evidence.clone();
            let before = evidence.verdict();
            if let Err(error) = Box::pin(self.feed.clusters.seek_evidence(&inbox.sides)).await {
                debug!(%error, "cannot look for a token in common");
            }
            if evidence.verdict() == before {
                inbox.touch()
            } else {
                inbox.begin_round()
            }
            let count = self.view().unproven_leftovers(self.feed.on);
            if count > std::mem::replace(&mut reported, count) {
                warn!(count, "leaving copies that Rancher can no longer revoke: {UNPROVEN}");
            }
            let is_replaced = || !Arc::ptr_eq(&self.view().downstream.evidence, &evidence);
            let _ = timeout(SEARCH_INTERVAL, inbox.until(is_replaced)).await;
        }
    }

    /// Says when the downstream cluster seems to be another, and has everything gone over once it no longer does.
    async fn report_wrong_cluster(&self) {
        let inbox = &self.feed.inbox;
        loop {
            inbox.until(|| self.wrong_cluster().is_some()).await;
            while let Some(sign) = self.wrong_cluster() {
                error!("{sign}");
                let _ = timeout(REMINDER_INTERVAL, inbox.until(|| self.wrong_cluster().is_none())).await;
            }
            inbox.begin_round();
        }
    }

    fn wrong_cluster(&self) -> Option<WrongCluster> {
        self.view().downstream.wrong_cluster(&self.feed.clusters)
    }

    /// What is wrong on the downstream side.
    pub fn problems(&self) -> Vec<SyncError> {
        let mut problems = self.feed.followed.problems();
        problems.extend(self.wrong_cluster().map(|sign| Box::new(sign).into()));
        problems
    }

    pub fn is_listed(&self) -> bool {
        self.view().covers_all(self.feed.on)
    }

    pub fn reading(&self, allow_reserved: &[String]) -> Reading {
        let view = self.view();
        let on = self.feed.on;
        let has_sources = view.wants_directory(on) && view.rancher.memberships.is_available();
        let mut reading = Reading {
            is_on: on,
            skipped: self.ledger.skipped(),
            unproven: view.unproven_leftovers(on) as i64,
            people: view.downstream.people.len() as i64,
            is_directory_followed: has_sources && view.downstream.covers_directory(),
            lag: self.feed.inbox.queue.lag(),
            management_age: self.feed.rancher.followed.age(),
            downstream_age: self.feed.followed.age(),
            ..Reading::default()
        };
        for fault in view.downstream.faults(allow_reserved) {
            match fault {
                None => reading.active += 1,
                Some(fault) => *reading.inactive.entry(fault.state()).or_default() += 1,
            }
        }
        reading
    }
}
