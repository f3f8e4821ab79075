//! `sync` as it runs for ever: one session for each position of the switch.

use std::{convert::Infallible, future::pending, sync::Arc};

use futures_util::{StreamExt, stream};
use kube::runtime::{Config, applier, controller::Action};
use prometheus_client::registry::Registry;
use tracing::{info, warn};

use super::{
    clusters::{Clusters, SyncError},
    collection::Side,
    feed::{Crds, Feeds},
    metrics::SYNC_METRICS,
    plan::Facts,
    queue::Job,
    reconcile::{Ledger, Writer},
};
use crate::telemetry::Health;

pub(super) const CONCURRENCY: u16 = 16;

#[derive(Clone, Copy, PartialEq)]
enum Position {
    On,
    Off,
    /// Counts as off: no revocation will come from a cluster that Rancher does not have.
    NoCluster,
}

pub struct Controller {
    feeds: Arc<Feeds>,
    always: bool,
    ledger: Ledger,
}

impl Controller {
    pub fn new(clusters: Clusters, always: bool) -> Arc<Self> {
        Arc::new(Self { feeds: Feeds::new(clusters), always, ledger: Ledger::default() })
    }

    pub fn registry() -> Registry {
        SYNC_METRICS.registry()
    }

    /// May be dropped at any point: the next start takes up whatever was left half done.
    pub async fn run(&self) {
        // Rancher is followed while ACE is off too, so that switching on does not wait for its lists.
        let switch = async { if self.always { pending().await } else { self.feeds.follow_switch().await } };
        tokio::join!(switch, self.feeds.follow_management(), self.obey_switch());
    }

    /// `None` until the `Cluster` has been read.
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
        let (on, cluster) = (position == Position::On, &self.feeds.clusters.id);
        match position {
            Position::On => info!(%cluster, always = self.always, "ACE is on: mirroring"),
            Position::Off => info!(%cluster, "ACE is off: removing whatever was mirrored"),
            Position::NoCluster => {
                warn!("{}; removing whatever was mirrored", SyncError::NoCluster(cluster.clone()))
            }
        }
        self.ledger.clear();
        self.feeds.forget_downstream();
        let crds = if on { Crds::Install } else { Crds::MayBeMissing };
        tokio::join!(self.reconcile(on), self.feeds.follow_downstream(crds), self.feeds.queue_all(on));
    }

    fn reconcile(&self, on: bool) -> impl Future<Output = ()> {
        let queue = &self.feeds.queue;
        let jobs = queue.restart();
        async move {
            let writer = &Writer::new(&self.feeds.clusters, on, self.always);
            let reconciler = |job: Arc<Job>, _| {
                queue.started(&job);
                Box::pin(async move { Ok::<_, Infallible>(self.run_job(writer, &job, on).await) })
            };
            let requests = stream::repeat(()).then(|()| async { Ok::<_, Infallible>(queue.next().await) });
            let config = Config::default().concurrency(CONCURRENCY);
            // Its only errors are for jobs that were asked for twice and have run once.
            let runs =
                applier(reconciler, |_, never, _| match *never {}, Arc::new(()), jobs, requests, config);
            runs.for_each(|_| tokio::task::consume_budget()).await;
        }
    }

    async fn run_job(&self, writer: &Writer<'_>, job: &Job, on: bool) -> Action {
        // What is not covered yet is queued again once it is.
        let facts = Some(self.feeds.view()).filter(|view| view.covers(&job.key, on));
        let facts = facts.map(|view| Facts::from_view(&view, &job.key, on));
        if let Some(facts) = facts
            && let Some(delay) = self.ledger.reconcile(writer, &job.key, facts).await
        {
            self.feeds.queue.postponed(job);
            return Action::requeue(delay);
        }
        self.feeds.queue.settled(job);
        Action::await_change()
    }
}

impl Health for Arc<Controller> {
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

    fn update_gauges(&self) {
        let (mirrored, skipped) = self.ledger.totals();
        SYNC_METRICS.enabled.set((self.position() == Some(Position::On)).into());
        SYNC_METRICS.tokens_mirrored.set(mirrored);
        for (reason, count) in skipped {
            SYNC_METRICS.tokens_skipped.get_or_create(&[("reason", reason)]).set(count);
        }
        SYNC_METRICS.lag.set(self.feeds.queue.lag().as_secs_f64());
        for side in [Side::Management, Side::Downstream] {
            SYNC_METRICS
                .cache_age
                .get_or_create(&[("side", side.label())])
                .set(self.feeds.age(side).as_secs_f64());
        }
    }
}
