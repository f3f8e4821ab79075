//! The task that serves one cluster of a fleet for as long as Rancher has the cluster.

use std::{future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};

use super::{cleanup::Cleanup, installation::Installation, route::Route};
use crate::{
    apiserver::client::backoff,
    resources::rancher::ClusterId,
    sync::{
        cluster_state::ClusterState,
        clusters::Clusters,
        error::{Outcome, SyncError},
        metrics::{MirrorMetrics, SyncCounters},
        mirror::Mirror,
        once::Event,
        probe::Prober,
        skip::UNPROVEN,
    },
};

/// How often an unusable kubeconfig is read again.
const RECONNECT: Duration = Duration::from_secs(1);
/// The shortest delay before a withdrawal is retried.
const FIRST_RETRY: Duration = Duration::from_secs(2);
/// The longest retry delay for a cluster that this installation has served.
const LAST_RETRY: Duration = Duration::from_secs(5);
/// The longest retry delay for any other cluster.
const LAST_IDLE_RETRY: Duration = Duration::from_mins(1);
/// How often a cluster with ACE off is searched for tokens that were left behind.
const SEARCH_INTERVAL: Duration = Duration::from_hours(1);
/// How long the first probe waits for the mirror to have listed the cluster.
const FIRST_PROBE_DELAY: Duration = Duration::from_secs(30);
/// How long cleanup is retried for a cluster that Rancher has deleted.
const DELETED_CLUSTER_TIMEOUT: Duration = Duration::from_mins(10);

/// How long a cluster that has left the selector is still served while no other installation has registered there.
/// A label can move a cluster between two installations in one step, and the new one needs time to connect.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

/// One cluster of a fleet.
pub struct Member {
    pub id: ClusterId,
    pub counters: Arc<SyncCounters>,
    pub prober: Prober,
    installation: Arc<Installation>,
    backlog_permits: Arc<Semaphore>,
    status: Mutex<MemberStatus>,
}

#[derive(Default)]
struct MemberStatus {
    clusters: Option<Clusters>,
    mirror: Option<Arc<Mirror>>,
    /// Whether this installation has served the cluster and has not withdrawn from it yet.
    is_ours: bool,
    /// The last failure to reach the cluster or to withdraw from it.
    problem: Option<String>,
}

impl Member {
    pub fn new(id: ClusterId, installation: Arc<Installation>, backlog_permits: Arc<Semaphore>) -> Self {
        Self {
            id,
            counters: Arc::default(),
            prober: Prober::default(),
            installation,
            backlog_permits,
            status: Mutex::default(),
        }
    }

    pub fn state(&self) -> Option<ClusterState> {
        self.installation.state(&self.id)
    }

    /// Serves or cleans up the cluster until Rancher no longer has it.
    pub async fn run(&self) {
        let routes = &self.installation.routes;
        loop {
            let route = routes.route(&self.id);
            tokio::select! {
                biased;
                () = routes.until_other_than(&self.id, route.as_ref()) => {}
                () = self.run_by(route.as_ref()) => return,
            }
        }
    }

    async fn run_by(&self, route: Option<&Route>) {
        self.status.lock().clusters = None;
        loop {
            let state = self.state();
            self.stop_mirror();
            let changed = async {
                self.installation.rancher.until(|| self.state() != state).await;
                self.wait_for_handover().await;
            };
            tokio::select! {
                biased;
                () = changed => {}
                () = self.obey(route, state) => return,
            }
        }
    }

    fn stop_mirror(&self) {
        let mut status = self.status.lock();
        status.is_ours |=
            status.mirror.take().is_some_and(|mirror| mirror.view().downstream.secrets.is_listed());
        status.problem = None;
    }

    /// If the cluster has just left the selector, waits for another installation to register. The mirror keeps
    /// running meanwhile.
    async fn wait_for_handover(&self) {
        let mirror = self.status.lock().mirror.clone();
        let Some(mirror) = mirror.filter(|_| self.state() == Some(ClusterState::Unselected)) else { return };
        let other =
            || mirror.registration.other_installation(&mirror.view().downstream, ClusterState::Unselected);
        let _ = timeout(HANDOVER_TIMEOUT, mirror.feed.work_queue.until(|| other().is_some())).await;
    }

    /// Returns the clients for `route`. They are kept when the state changes, because Rancher deletes a
    /// cluster's credential together with the cluster.
    fn connect(&self, route: &Route) -> Result<Clusters, SyncError> {
        let mut status = self.status.lock();
        if let Some(clusters) = &status.clusters {
            return Ok(clusters.clone());
        }
        Ok(status.clusters.insert(self.installation.connect(&self.id, route, self.counters.clone())?).clone())
    }

    /// Acts on the cluster's state. This returns only for a cluster that Rancher has deleted.
    async fn obey(&self, route: Option<&Route>, state: Option<ClusterState>) {
        let Some((route, state)) = route.zip(state) else { return pending().await };
        match state {
            ClusterState::Served => Box::pin(self.serve(route)).await,
            ClusterState::Off => loop {
                Box::pin(self.withdraw(route, ClusterState::Off)).await;
                sleep(SEARCH_INTERVAL).await;
            },
            ClusterState::Unselected => {
                Box::pin(self.withdraw(route, ClusterState::Unselected)).await;
                pending().await
            }
            ClusterState::Gone => {
                let is_late =
                    timeout(DELETED_CLUSTER_TIMEOUT, Box::pin(self.withdraw(route, ClusterState::Gone)))
                        .await
                        .is_err();
                if is_late && self.status.lock().is_ours {
                    warn!(
                        "Rancher has deleted the cluster, and it cannot be reached: its tokens stay until they expire"
                    );
                }
            }
        }
    }

    async fn serve(&self, route: &Route) {
        let clusters = loop {
            match self.connect(route) {
                Ok(clusters) => break clusters,
                Err(error) => self.failed("cannot reach the cluster", &error),
            }
            sleep(RECONNECT).await;
        };
        self.status.lock().problem = None;
        info!("ACE is on: mirroring");
        let Installation { rancher, options, probe, .. } = &*self.installation;
        let downstream = clusters.downstream.clone();
        let turns = Some(self.backlog_permits.clone());
        let mirror =
            Arc::new(Mirror::new(clusters, rancher.clone(), ClusterState::Served, options.clone(), turns));
        self.status.lock().mirror = Some(mirror.clone());
        let probing = async {
            let Some(settings) = probe else { return };
            // The mirror installs the CRDs. If it cannot, the probe must still report that it cannot write.
            let _ = timeout(FIRST_PROBE_DELAY, mirror.feed.work_queue.until(|| mirror.is_listed())).await;
            let advertised = || self.installation.advertised(&self.id);
            self.prober.run(&downstream, &options.installation, settings, advertised).await;
        };
        tokio::join!(mirror.run(), probing);
    }

    /// Deletes the token with which this process probes the cluster.
    pub async fn remove_probe_tokens(&self) {
        let clusters = self.status.lock().clusters.clone();
        if let Some(clusters) = clusters {
            self.prober.remove_tokens(&clusters.downstream).await;
        }
    }

    /// Withdraws from the cluster, retrying until that succeeds.
    async fn withdraw(&self, route: &Route, state: ClusterState) {
        self.prober.reset();
        let rancher = &self.installation.rancher;
        rancher.until(|| rancher.view.read().covers_tokens()).await;
        let attempt = async || {
            let clusters = &self.connect(route)?;
            let withdrawal = Cleanup { installation: &self.installation, clusters, state, dry_run: false };
            let is_known = self.status.lock().is_ours;
            if !is_known && withdrawal.is_registered().await? {
                self.status.lock().is_ours = true;
            }
            let is_ours = self.status.lock().is_ours;
            if is_ours {
                info!(state = state.label(), "no longer serving the cluster: removing what was mirrored");
            }
            withdrawal.run(is_ours, &mut log).await
        };
        let mut delays = backoff(LAST_IDLE_RETRY);
        loop {
            match attempt().await {
                Ok(Outcome::Done(())) => break,
                Ok(Outcome::Stale) => {}
                Err(error) => self.failed("cannot remove what was mirrored", &error),
            }
            let is_ours = self.status.lock().is_ours;
            self.status.lock().clusters.take_if(|_| !is_ours);
            let longest = if is_ours { LAST_RETRY } else { LAST_IDLE_RETRY };
            sleep(delays.next().unwrap_or(longest).clamp(FIRST_RETRY, longest)).await;
        }
        *self.status.lock() = MemberStatus::default();
    }

    /// Records a failure. The log level is `warn` only for a new failure in a cluster that is expected to
    /// work.
    fn failed(&self, what: &str, error: &SyncError) {
        let is_expected_to_work = self.is_expected_to_work();
        let problem = Some(error.to_string());
        if std::mem::replace(&mut self.status.lock().problem, problem.clone()) != problem
            && is_expected_to_work
        {
            warn!(%error, "{what}; trying again");
        } else {
            debug!(%error, "{what}; trying again");
        }
    }

    /// Returns whether the cluster is served, or still holds mirrored objects.
    pub fn is_expected_to_work(&self) -> bool {
        self.state() == Some(ClusterState::Served) || self.status.lock().is_ours
    }

    /// Returns whether changes reach the cluster.
    pub fn is_ready(&self) -> bool {
        let status = self.status.lock();
        let is_mirroring = status.mirror.as_ref().map(|mirror| {
            mirror.is_listed() && mirror.problems().is_empty() && mirror.registration_step().is_none()
        });
        status.problem.is_none() && is_mirroring.unwrap_or(status.is_ours)
    }

    pub fn metrics(&self) -> MirrorMetrics {
        let mirror = self.status.lock().mirror.clone();
        let metrics = mirror.map(|mirror| mirror.metrics());
        MirrorMetrics { cluster: Some(self.id.clone()), ..metrics.unwrap_or_default() }
    }
}

fn log(event: Event) {
    match event {
        Event::Step(step) => info!(%step, "wrote"),
        Event::Remark(remark) => warn!("{remark}"),
        Event::Unproven(count) => {
            warn!(count, "leaving copies that Rancher can no longer revoke: {UNPROVEN}")
        }
        _ => {}
    }
}
