//! The long-running `sync --all`, which starts a task for each cluster and reports on all of them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::JoinSet, time::timeout};
use tracing::{Instrument, error_span};

use super::{installation::Installation, member::Member};
use crate::{
    common::telemetry::{Health, Scrape},
    resources::rancher::ClusterId,
    sync::{
        cluster_state::ClusterState,
        collection::Collection,
        error::SyncError,
        metrics::{MirrorMetrics, SyncCounters, labels},
        probe::Prober,
    },
};

/// How many clusters at a time may use extra workers for a backlog.
const BACKLOG_PERMITS: usize = 8;
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct FleetController {
    installation: Arc<Installation>,
    members: Mutex<BTreeMap<ClusterId, Arc<Member>>>,
}

impl FleetController {
    pub fn new(installation: Installation) -> Self {
        Self { installation: Arc::new(installation), members: Mutex::default() }
    }

    /// Serves the fleet. This returns only if the apiserver rejects the selector.
    pub async fn run(&self) -> SyncError {
        let Installation { rancher, routes, .. } = &*self.installation;
        let credentials = async {
            if routes.needs_ranchers_credentials() {
                rancher.follow_provisioned().await;
            }
        };
        let serving = async {
            tokio::join!(
                rancher.follow_clusters(),
                rancher.follow_sources(),
                credentials,
                routes.follow(),
                self.start_members()
            )
        };
        let rejected = async {
            let mut progress = rancher.progress();
            loop {
                match rancher.watches.problem(Collection::Selected) {
                    Some(error) if error.is(StatusCode::BAD_REQUEST) => return error,
                    _ => drop(progress.changed().await),
                }
            }
        };
        tokio::select! {
            _ = serving => unreachable!("the watches never end"),
            error = rejected => SyncError::Read(Collection::Selected, error),
        }
    }

    /// Deletes this process's probe tokens from all clusters, as far as that is possible in a few seconds.
    pub async fn remove_probe_tokens(&self) {
        let members: Vec<_> = self.members.lock().values().cloned().collect();
        let removals = join_all(members.iter().map(|member| member.remove_probe_tokens()));
        let _ = timeout(REMOVAL_TIMEOUT, removals).await;
    }

    /// Starts a task for each of Rancher's clusters.
    async fn start_members(&self) {
        let Installation { rancher, routes, .. } = &*self.installation;
        let mut progress = rancher.progress();
        // A member that started earlier would find no credential, and would wait before looking again.
        if routes.needs_ranchers_credentials() {
            let has_failed = || rancher.watches.problem(Collection::Provisioned).is_some();
            rancher.until(|| rancher.view.read().provisioned.is_listed() || has_failed()).await;
        }
        let backlog_permits = Arc::new(Semaphore::new(BACKLOG_PERMITS));
        let mut tasks = JoinSet::new();
        loop {
            for id in self.installation.ids() {
                self.members.lock().entry(id).or_insert_with_key(|id| {
                    let member =
                        Arc::new(Member::new(id.clone(), self.installation.clone(), backlog_permits.clone()));
                    tasks.spawn(run_member(member.clone()).instrument(error_span!("cluster", %id)));
                    member
                });
            }
            tokio::select! {
                _ = progress.changed() => {}
                Some(ended) = tasks.join_next() => match ended {
                    Ok(id) => drop(self.members.lock().remove(&id)),
                    // The process must stop, because a cluster that silently went unserved would keep its
                    // revoked tokens.
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
            }
        }
    }
}

async fn run_member(member: Arc<Member>) -> ClusterId {
    member.run().await;
    member.id.clone()
}

impl Health for FleetController {
    /// Only the watches on Rancher count, because one cluster's failure must not stall a rollout for all
    /// clusters.
    fn problems(&self) -> Vec<String> {
        let rancher = &self.installation.rancher;
        let errors = rancher.watches.problems();
        let view = rancher.view.read();
        if errors.is_empty() && !(view.clusters.is_listed() && view.covers_tokens() && view.covers_debounce())
        {
            return vec!["Rancher is still being listed".into()];
        }
        errors.iter().map(SyncError::to_string).collect()
    }

    fn export(&self, scrape: &mut Scrape) {
        let mut members: Vec<_> = self.members.lock().values().cloned().collect();
        let count = |state| members.iter().filter(|member| member.state() == Some(state)).count() as i64;
        let states = ClusterState::ALL.map(|state| (state.label(), count(state)));
        scrape.gauges(
            "sync_clusters",
            "Rancher's clusters, by what this installation does about them",
            "state",
            states,
        );

        members.retain(|member| member.is_expected_to_work() || member.state() == Some(ClusterState::Off));
        MirrorMetrics::export(scrape, &members.iter().map(|member| member.metrics()).collect::<Vec<_>>());
        let counters = members.iter().map(|member| (Some(&member.id), &*member.counters));
        let shared = (None, &*self.installation.management().counters);
        SyncCounters::export(scrape, &counters.chain([shared]).collect::<Vec<_>>());

        Prober::export(scrape, members.iter().map(|member| (&member.id, &member.prober)));

        let expected = members.iter().filter(|member| member.is_expected_to_work());
        let ready = expected.map(|member| (labels(Some(&member.id)), member.is_ready().into()));
        scrape.labelled_gauges(
            "sync_cluster_ready",
            "1 while changes reach a cluster that is served, or being cleaned up",
            ready,
        );
    }
}
