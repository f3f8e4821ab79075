//! One `sync --all`, with all its replicas.

use std::{fmt, str::FromStr, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};

use super::{
    position::Position,
    route::{Route, RouteOptions, Routes},
};
use crate::{
    config::{InvalidValue, Namespace},
    k8s::Client,
    rancher::{ClusterId, ace::AceApi},
    sync::{
        clusters::Clusters,
        error::SyncError,
        feed::RancherFeed,
        management::{Management, Remit},
        metrics::SyncCounters,
        options::MirrorOptions,
        quota::MemoryQuota,
        view::{Memberships, RancherView, Table},
    },
    util::names::is_dns_label,
};

/// What tells one installation from another, in the clusters that they serve.
#[derive(Clone)]
pub struct InstallationName(String);

impl InstallationName {
    /// The name of an installation that was given none.
    pub fn after(selector: Option<&str>) -> Self {
        let hashed = |selector: &str| hex::encode(&digest(&SHA256, selector.as_bytes()).as_ref()[..6]);
        Self(selector.map_or("all".into(), |selector| format!("selector-{}", hashed(selector))))
    }
}

impl FromStr for InstallationName {
    type Err = InvalidValue;

    fn from_str(name: &str) -> Result<Self, InvalidValue> {
        let invalid =
            || InvalidValue::new(name, "a name", "use at most 63 lower-case letters, digits and '-'");
        is_dns_label(name).then(|| Self(name.into())).ok_or_else(invalid)
    }
}

impl fmt::Display for InstallationName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct FleetOptions {
    pub name: InstallationName,
    pub selector: Option<String>,
    pub routes: RouteOptions,
    pub namespace: Namespace,
    pub mirror: MirrorOptions,
}

/// What all of the fleet's clusters share.
pub struct Installation {
    pub(super) name: InstallationName,
    pub(super) options: MirrorOptions,
    pub(super) rancher: Arc<RancherFeed>,
    pub(super) routes: Routes,
    namespace: Namespace,
}

impl Installation {
    pub fn new(client: Client, options: FleetOptions) -> Result<Self, SyncError> {
        let routes = Routes::new(&client, options.routes)?;
        let management = Management::new(client, Remit::Fleet { selector: options.selector.map(Arc::from) });
        Ok(Self {
            name: options.name,
            rancher: Arc::new(RancherFeed::new(management, options.mirror.omits_directory)),
            options: options.mirror,
            routes,
            namespace: options.namespace,
        })
    }

    pub(super) fn management(&self) -> &Management {
        &self.rancher.management
    }

    /// Lists Rancher once, in place of following it.
    pub(super) async fn list(&self) -> Result<(), SyncError> {
        let management = self.management();
        let mut view = RancherView::list(management).await?;
        view.omits_directory = self.options.omits_directory;
        view.clusters = Table::list(management).await?;
        if management.selector().is_some() {
            view.selected = Table::list(management).await?;
        }
        if self.routes.needs_ranchers_credentials() {
            view.provisioned = Table::list(management).await?;
        }
        if !view.omits_directory {
            view.memberships = Memberships::list(management).await?;
        }
        *self.rancher.view.write() = view;
        self.routes.find_address().await;
        Ok(())
    }

    /// The ids of Rancher's clusters, in order.
    pub(super) fn ids(&self) -> Vec<ClusterId> {
        let mut ids: Vec<_> =
            self.rancher.view.read().clusters.iter().filter_map(|(id, _)| id.parse().ok()).collect();
        ids.sort();
        ids
    }

    pub(super) fn position(&self, id: &ClusterId) -> Option<Position> {
        Position::in_view(self.management(), &self.rancher.view.read(), id, self.options.always)
    }

    pub(super) async fn confirm(&self, id: &ClusterId, position: Position) -> Result<(), SyncError> {
        position.confirm(self.management(), id, self.options.always).await
    }

    /// Begins to get a credential for the cluster, and keeps it current until the result is dropped.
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

    /// Connects by the route that [`Self::list`] found.
    pub(super) async fn connect_once(&self, id: &ClusterId) -> Result<Clusters, SyncError> {
        let route = self.routes.route(id).ok_or(SyncError::Outdated)?;
        let clusters = self.connect(id, &route, Arc::default())?;
        clusters.downstream.client.upstream().started().await;
        Ok(clusters)
    }
}
