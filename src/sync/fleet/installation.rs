//! The state that all clusters of one `sync --all` share.

use std::{sync::Arc, time::Duration};

use super::route::{Route, RouteOptions, Routes};
use crate::{
    apiserver::client::Client,
    common::config::Namespace,
    resources::rancher::{Advertised, ClusterId, ace::AceApi},
    sync::{
        cluster_state::ClusterState,
        clusters::Clusters,
        error::SyncError,
        feed::RancherFeed,
        management::{ClusterScope, Management},
        metrics::SyncCounters,
        options::MirrorOptions,
        probe::ProbeSettings,
        quota::MemoryQuota,
        view::{RancherView, Table},
    },
};

/// The options of `sync --all`.
pub struct FleetOptions {
    pub selector: Option<String>,
    pub routes: RouteOptions,
    pub namespace: Namespace,
    pub mirror: MirrorOptions,
    /// How often each cluster's endpoint is probed, if it is.
    pub probe_interval: Option<Duration>,
}

/// One `sync --all`: its options, its watches on Rancher, and its routes to the clusters.
pub struct Installation {
    pub(super) options: MirrorOptions,
    pub(super) rancher: Arc<RancherFeed>,
    pub(super) routes: Routes,
    pub(super) probe: Option<ProbeSettings>,
    namespace: Namespace,
}

impl Installation {
    pub fn new(client: Client, options: FleetOptions) -> Result<Self, SyncError> {
        let routes = Routes::new(&client, options.routes)?;
        let management =
            Management::new(client, ClusterScope::Fleet { selector: options.selector.map(Arc::from) });
        Ok(Self {
            rancher: Arc::new(RancherFeed::new(management, options.mirror.omits_directory)),
            options: options.mirror,
            routes,
            probe: options.probe_interval.map(ProbeSettings::new),
            namespace: options.namespace,
        })
    }

    pub(super) fn management(&self) -> &Management {
        &self.rancher.management
    }

    /// Lists Rancher once, instead of watching it.
    pub(super) async fn list(&self) -> Result<(), SyncError> {
        let management = self.management();
        let mut view = RancherView::list(management, self.options.omits_directory).await?;
        view.list_clusters(management).await?;
        if self.routes.needs_ranchers_credentials() {
            view.provisioned = Table::list(management).await?;
        }
        *self.rancher.view.write() = view;
        self.routes.find_address().await;
        Ok(())
    }

    /// Returns the ids of Rancher's clusters in sorted order.
    pub(super) fn ids(&self) -> Vec<ClusterId> {
        let mut ids: Vec<_> =
            self.rancher.view.read().clusters.iter().filter_map(|(id, _)| id.parse().ok()).collect();
        ids.sort();
        ids
    }

    pub(super) fn state(&self, id: &ClusterId) -> Option<ClusterState> {
        ClusterState::in_view(self.management(), &self.rancher.view.read(), id, self.options.always)
    }

    pub(super) fn advertised(&self, id: &ClusterId) -> Arc<Advertised> {
        self.rancher
            .view
            .read()
            .clusters
            .get(id.as_str())
            .map(|switch| switch.advertised.clone())
            .unwrap_or_default()
    }

    /// Creates the clients for a cluster. The credential is kept current until the result is dropped.
    pub(super) fn connect(
        &self,
        id: &ClusterId,
        route: &Route,
        counters: Arc<SyncCounters>,
    ) -> Result<Clusters, SyncError> {
        let client = self.routes.connect(id, route, &self.rancher.view)?;
        let downstream = AceApi { client, namespace: self.namespace.clone() };
        let quota = Some(Arc::new(MemoryQuota::new(id.clone(), self.rancher.view.clone())));
        Ok(Clusters { management: self.management().clone(), downstream, id: id.clone(), counters, quota })
    }

    /// Connects by the route that [`Self::list`] found, and waits for the credential.
    pub(super) async fn connect_once(&self, id: &ClusterId) -> Result<Clusters, SyncError> {
        let route =
            self.routes.route(id).ok_or_else(|| SyncError::Route("Rancher's address is not known".into()))?;
        let clusters = self.connect(id, &route, Arc::default())?;
        clusters.downstream.client.upstream().started().await;
        Ok(clusters)
    }
}
