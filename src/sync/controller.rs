//! The long-running `sync` for a single cluster, which starts a new mirror whenever the cluster's state changes.

use std::{future::pending, sync::Arc};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::{
    cluster_state::ClusterState,
    clusters::Clusters,
    error::SyncError,
    feed::RancherFeed,
    metrics::{MirrorMetrics, SyncCounters},
    mirror::Mirror,
    options::MirrorOptions,
};
use crate::common::telemetry::{Health, Scrape};

/// The controller of `sync --cluster-id`.
pub struct Controller {
    clusters: Clusters,
    options: MirrorOptions,
    rancher: Arc<RancherFeed>,
    mirror: Mutex<Option<Arc<Mirror>>>,
}

impl Controller {
    pub fn new(clusters: Clusters, options: MirrorOptions) -> Self {
        let rancher = Arc::new(RancherFeed::new(clusters.management.clone(), options.omits_directory));
        Self { clusters, options, rancher, mirror: Mutex::default() }
    }

    /// Mirrors until the future is dropped. Dropping it is safe at any point, because the next start
    /// completes any unfinished work.
    pub async fn run(&self) {
        let switch = async {
            if ClusterState::depends_on_rancher(&self.clusters.management, self.options.always) {
                self.rancher.follow_clusters().await;
            }
        };
        // Rancher is also watched while ACE is off, so that switching ACE on does not wait for a list.
        tokio::join!(switch, self.rancher.follow_sources(), self.run_mirrors());
    }

    fn state(&self) -> Option<ClusterState> {
        let Clusters { management, id, .. } = &self.clusters;
        ClusterState::in_view(management, &self.rancher.view.read(), id, self.options.always)
    }

    async fn run_mirrors(&self) {
        loop {
            let state = self.state();
            let mirror = state.map(|state| self.start_mirror(state));
            self.mirror.lock().clone_from(&mirror);
            let mirroring = async {
                match mirror {
                    Some(mirror) => mirror.run().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                () = self.rancher.until(|| self.state() != state) => {}
                () = mirroring => {}
            }
        }
    }

    fn start_mirror(&self, state: ClusterState) -> Arc<Mirror> {
        let cluster = &self.clusters.id;
        match state {
            ClusterState::Served => info!(%cluster, always = self.options.always, "ACE is on: mirroring"),
            ClusterState::Gone => {
                warn!("{}; removing whatever was mirrored", SyncError::NoCluster(cluster.clone()))
            }
            _ => info!(%cluster, "ACE is off: removing whatever was mirrored"),
        }
        Arc::new(Mirror::new(self.clusters.clone(), self.rancher.clone(), state, self.options.clone(), None))
    }
}

impl Health for Controller {
    fn problems(&self) -> Vec<String> {
        let mirror = self.mirror.lock().clone();
        let mut errors = self.rancher.watches.problems();
        errors.extend(mirror.iter().flat_map(|mirror| mirror.problems()));
        if self.state() == Some(ClusterState::Gone) {
            errors.push(SyncError::NoCluster(self.clusters.id.clone()));
        }
        if errors.is_empty() && mirror.is_none_or(|mirror| !mirror.is_listed()) {
            return vec!["the clusters are still being listed".into()];
        }
        errors.iter().map(SyncError::to_string).collect()
    }

    fn export(&self, scrape: &mut Scrape) {
        let metrics = match &*self.mirror.lock() {
            Some(mirror) => mirror.metrics(),
            None => MirrorMetrics { management_age: self.rancher.watches.age(), ..MirrorMetrics::default() },
        };
        MirrorMetrics::export(scrape, &[metrics]);
        SyncCounters::export(scrape, &[(None, &self.clusters.counters)]);
    }
}
