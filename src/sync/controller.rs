//! `sync` for one cluster, as it runs for ever: one mirror for each position of the switch.

use std::{future::pending, sync::Arc};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::{
    clusters::Clusters,
    error::SyncError,
    feed::RancherFeed,
    metrics::{Reading, SyncCounters},
    mirror::Mirror,
    options::MirrorOptions,
};
use crate::telemetry::{Health, Scrape};

#[derive(Clone, Copy, PartialEq)]
enum Position {
    On,
    Off,
    /// Counts as off: no revocation will come from a cluster that Rancher does not have.
    NoCluster,
}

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

    /// Mirrors for ever. It may be dropped at any point: the next start takes up whatever was left half done.
    pub async fn run(&self) {
        let switch = async {
            if !self.options.always {
                self.rancher.follow_clusters().await;
            }
        };
        // Rancher is followed while ACE is off too, so that switching on does not wait for its lists.
        tokio::join!(switch, self.rancher.follow_sources(), self.obey_switch());
    }

    /// Where the switch stands; `None` until the `Cluster` has been read.
    fn position(&self) -> Option<Position> {
        if self.options.always {
            return Some(Position::On);
        }
        let clusters = &self.rancher.view.read().clusters;
        clusters.is_listed().then(|| match clusters.get(self.clusters.id.as_str()) {
            Some(switch) if switch.wants_mirror() => Position::On,
            Some(_) => Position::Off,
            None => Position::NoCluster,
        })
    }

    async fn obey_switch(&self) {
        loop {
            let position = self.position();
            let mirror = position.map(|position| self.start_mirror(position));
            self.mirror.lock().clone_from(&mirror);
            let mirroring = async {
                match mirror {
                    Some(mirror) => mirror.run().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                () = self.rancher.until(|| self.position() != position) => {}
                () = mirroring => {}
            }
        }
    }

    fn start_mirror(&self, position: Position) -> Arc<Mirror> {
        let cluster = &self.clusters.id;
        let always = self.options.always;
        match position {
            Position::On => info!(%cluster, always, "ACE is on: mirroring"),
            Position::Off => info!(%cluster, "ACE is off: removing whatever was mirrored"),
            Position::NoCluster => {
                warn!("{}; removing whatever was mirrored", SyncError::NoCluster(cluster.clone()))
            }
        }
        Arc::new(Mirror::new(
            self.clusters.clone(),
            self.rancher.clone(),
            position == Position::On,
            always,
            None,
        ))
    }
}

impl Health for Controller {
    fn problems(&self) -> Vec<String> {
        let mirror = self.mirror.lock().clone();
        let mut errors = self.rancher.followed.problems();
        errors.extend(mirror.iter().flat_map(|mirror| mirror.problems()));
        if self.position() == Some(Position::NoCluster) {
            errors.push(SyncError::NoCluster(self.clusters.id.clone()));
        }
        if errors.is_empty() && mirror.is_none_or(|mirror| !mirror.is_listed()) {
            return vec!["the clusters are still being listed".into()];
        }
        errors.iter().map(SyncError::to_string).collect()
    }

    fn export(&self, scrape: &mut Scrape) {
        let reading = match &*self.mirror.lock() {
            Some(mirror) => mirror.reading(&self.options.allow_reserved),
            None => Reading { management_age: self.rancher.followed.age(), ..Reading::default() },
        };
        Reading::export(scrape, &[reading]);
        SyncCounters::export(scrape, &[(None, &self.clusters.counters)]);
    }
}
