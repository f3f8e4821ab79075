//! `sync` as it runs for ever: one session for each position of the switch.

use std::{collections::BTreeMap, future::pending};

use futures_util::future::join_all;
use tracing::{info, warn};

use super::{
    clusters::Clusters,
    collection::Side,
    error::SyncError,
    feed::Feeds,
    key::Key,
    plan::Facts,
    reconcile::Ledger,
    writer::{CONCURRENCY, Writer},
};
use crate::{
    k8s::Presence,
    telemetry::{Health, Scrape},
};

#[derive(Clone, Copy, PartialEq)]
enum Position {
    On,
    Off,
    /// Counts as off: no revocation will come from a cluster that Rancher does not have.
    NoCluster,
}

pub struct Controller {
    feeds: Feeds,
    always: bool,
    allow_reserved: Vec<String>,
    ledger: Ledger,
}

impl Controller {
    pub fn new(clusters: Clusters, always: bool, allow_reserved: Vec<String>) -> Self {
        Self { feeds: Feeds::new(clusters), always, allow_reserved, ledger: Ledger::default() }
    }

    /// Mirrors for ever. It may be dropped at any point: the next start takes up whatever was left half done.
    pub async fn run(&self) {
        // Rancher is followed while ACE is off too, so that switching on does not wait for its lists.
        let switch = async { if self.always { pending().await } else { self.feeds.follow_switch().await } };
        tokio::join!(switch, self.feeds.follow_management(), self.obey_switch());
    }

    /// Where the switch stands; `None` until the `Cluster` has been read.
    fn position(&self) -> Option<Position> {
        if self.always {
            return Some(Position::On);
        }
        let clusters = &self.feeds.view().clusters;
        clusters.is_listed().then(|| match clusters.get(self.feeds.clusters.id.as_str()) {
            Some(switch) if switch.on => Position::On,
            Some(_) => Position::Off,
            None => Position::NoCluster,
        })
    }

    async fn obey_switch(&self) {
        loop {
            let position = self.position();
            let session = async {
                match position {
                    Some(position) => self.session(position).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                () = self.feeds.until(|| self.position() != position) => {}
                () = session => {}
            }
        }
    }

    async fn session(&self, position: Position) {
        let on = position == Position::On;
        let cluster = &self.feeds.clusters.id;
        match position {
            Position::On => info!(%cluster, always = self.always, "ACE is on: mirroring"),
            Position::Off => info!(%cluster, "ACE is off: removing whatever was mirrored"),
            Position::NoCluster => {
                warn!("{}; removing whatever was mirrored", SyncError::NoCluster(cluster.clone()))
            }
        }
        self.ledger.clear();
        self.feeds.queue.clear();
        self.feeds.forget_downstream();
        let crds = if on { Presence::Required } else { Presence::MayBeMissing };
        let writer = Writer::new(&self.feeds.clusters, on, self.always);
        let workers = join_all((0..CONCURRENCY).map(|_| self.work(&writer, on)));
        tokio::join!(
            workers,
            self.feeds.follow_downstream(crds),
            self.feeds.seek_evidence(on),
            self.feeds.report_wrong_cluster(),
            self.feeds.queue_all(on)
        );
    }

    async fn work(&self, writer: &Writer<'_>, on: bool) {
        loop {
            let key = self.feeds.queue.next().await;
            let retry = match self.facts(&key, on) {
                Some(facts) => self.ledger.reconcile(writer, &key, facts).await,
                // It is queued again once the view covers it.
                None => None,
            };
            self.feeds.queue.done(key, retry);
            // Keys that need no write never wait, and must not keep the watches from running.
            tokio::task::consume_budget().await;
        }
    }

    fn facts(&self, key: &Key, on: bool) -> Option<Facts> {
        let view = self.feeds.view();
        let may_work = view.covers(key, on) && view.downstream.may_claim(key, &self.feeds.clusters);
        may_work.then(|| Facts::from_view(&view, key, on))
    }
}

impl Health for Controller {
    fn problems(&self) -> Vec<String> {
        let mut problems: Vec<_> = self.feeds.problems().iter().map(SyncError::to_string).collect();
        match self.position() {
            Some(Position::NoCluster) => {
                problems.push(SyncError::NoCluster(self.feeds.clusters.id.clone()).to_string())
            }
            Some(position) if self.feeds.view().covers_all(position == Position::On) => {}
            _ if problems.is_empty() => problems.push("the clusters are still being listed".into()),
            _ => {}
        }
        problems
    }

    fn export(&self, scrape: &mut Scrape) {
        let on = self.position() == Some(Position::On);
        let mut active = 0;
        let mut inactive = BTreeMap::new();
        for fault in self.feeds.view().downstream.faults(&self.allow_reserved) {
            match fault {
                None => active += 1,
                Some(fault) => *inactive.entry(fault.state()).or_default() += 1,
            }
        }
        scrape.gauge("sync_enabled", "1 while tokens are being mirrored", on);
        scrape.gauge("sync_tokens_mirrored", "Mirrored tokens that the proxy takes", active);
        scrape.gauges("sync_tokens_inactive", "Mirrored tokens that the proxy refuses", "state", inactive);
        scrape.gauges(
            "sync_tokens_skipped",
            "Tokens that cannot be mirrored",
            "reason",
            self.ledger.skipped(),
        );
        scrape.gauge(
            "sync_tokens_unproven",
            "Copies that Rancher can no longer revoke, left for want of evidence",
            self.feeds.view().unproven_leftovers(on) as i64,
        );
        scrape.seconds(
            "sync_lag_seconds",
            "Age of the oldest change that is seen but not applied",
            self.feeds.queue.lag(),
        );
        let ages = [Side::Management, Side::Downstream].map(|side| (side.label(), self.feeds.age(side)));
        scrape.durations("sync_cache_age_seconds", "Time since a cluster was last heard from", "side", ages);
        self.feeds.clusters.counters.export(scrape);
    }
}
