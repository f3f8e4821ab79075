//! Deciding whether a cluster is served. No other module makes this decision.

use std::sync::Arc;

use super::{
    collection::Collection, error::SyncError, management::Management, reader::Reader, view::RancherView,
};
use crate::resources::rancher::{Advertised, ClusterId, Switch};

/// What `sync` must do about one cluster, according to the cluster's object in Rancher.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClusterState {
    /// Tokens are mirrored: ACE is on, the cluster is marked `ace-proxy/always`, or `sync` has `--always`.
    Served,
    /// The cluster is selected, but ACE is off.
    Off,
    /// The selector does not match the cluster.
    Unselected,
    /// Rancher has deleted the cluster, or is deleting it.
    Gone,
}

impl ClusterState {
    pub const ALL: [Self; 4] = [Self::Served, Self::Off, Self::Unselected, Self::Gone];

    pub fn label(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Off => "off",
            Self::Unselected => "unselected",
            Self::Gone => "gone",
        }
    }

    /// Returns the state according to the cached view, or `None` until the clusters have been listed.
    pub(super) fn in_view(
        management: &Management,
        rancher: &RancherView,
        id: &ClusterId,
        always: bool,
    ) -> Option<Self> {
        if !Self::depends_on_rancher(management, always) {
            return Some(Self::Served);
        }
        let has_selector = management.selector().is_some();
        let is_selected = !has_selector || rancher.selected.get(id.as_str()).is_some();
        let is_listed = rancher.clusters.is_listed() && (!has_selector || rancher.selected.is_listed());
        is_listed.then(|| Self::of(rancher.clusters.get(id.as_str()).as_deref(), is_selected, always))
    }

    /// Reads the current state from Rancher.
    pub async fn read(management: &Management, id: &ClusterId, always: bool) -> Result<Self, SyncError> {
        if !Self::depends_on_rancher(management, always) {
            return Ok(Self::Served);
        }
        let switch = management.get::<Switch>(id.as_str()).await?;
        let is_selected = management.selector().is_none() || {
            let matching = management.api(Collection::Selected).only(id.as_str()).sample(1).await;
            !matching.map_err(|error| management.failed_read(Collection::Selected, error))?.is_empty()
        };
        Ok(Self::of(switch.as_deref(), is_selected, always))
    }

    /// Returns false for `sync --cluster-id --always`, which needs no permission to read the `Cluster`.
    pub(super) fn depends_on_rancher(management: &Management, always: bool) -> bool {
        !always || management.cluster().is_none()
    }

    fn of(switch: Option<&Switch>, is_selected: bool, always: bool) -> Self {
        match switch {
            None => Self::Gone,
            Some(_) if !is_selected => Self::Unselected,
            Some(switch) if always || switch.on || switch.is_overridden => Self::Served,
            Some(_) => Self::Off,
        }
    }
}

/// One of Rancher's clusters.
pub struct ListedCluster {
    pub id: ClusterId,
    pub advertised: Arc<Advertised>,
    /// Whether `sync --all` serves the cluster.
    pub is_served: bool,
}

/// Lists all of Rancher's clusters, sorted by id. Nothing else is read from Rancher.
pub async fn list_clusters(management: &Management) -> Result<Vec<ListedCluster>, SyncError> {
    let mut view = RancherView::default();
    view.list_clusters(management).await?;
    let listed = view.clusters.iter().filter_map(|(id, switch)| {
        let id = id.parse().ok()?;
        let is_served = ClusterState::in_view(management, &view, &id, false)? == ClusterState::Served;
        Some(ListedCluster { id, advertised: switch.advertised.clone(), is_served })
    });
    let mut clusters: Vec<_> = listed.collect();
    clusters.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(clusters)
}
