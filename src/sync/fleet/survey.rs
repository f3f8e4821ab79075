//! Comparing each cluster of a fleet with Rancher, without writing anything.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::{installation::Installation, route::Route};
use crate::{
    rancher::{Advertised, ClusterId},
    sync::{
        cluster_state::ClusterState, collection::Collection, error::SyncError, reader::Reader, survey::Survey,
    },
};

/// The concurrency is high because a cluster that hangs occupies a slot until its deadline.
const CLUSTERS_AT_ONCE: usize = 64;
/// The time limit for one cluster whose server keeps answering but never finishes.
const CLUSTER_TIMEOUT: Duration = Duration::from_mins(2);

pub struct ClusterSurvey {
    pub id: ClusterId,
    pub advertised: Arc<Advertised>,
    pub is_switched_on: bool,
    pub state: ClusterState,
    pub is_direct: bool,
    pub survey: Result<Survey, SyncError>,
}

/// Surveys each cluster that the selector matches, and returns the results sorted by id.
pub async fn survey_fleet(installation: &Installation) -> Result<Vec<ClusterSurvey>, SyncError> {
    installation.list().await?;
    if let Some(error) = installation.rancher.view.write().errors.pop() {
        return Err(error);
    }
    let advertised = installation.management().api(Collection::Clusters).list(Advertised::decode).await;
    let advertised = advertised.map_err(|error| SyncError::Read(Collection::Clusters, error))?.records;
    let states = installation.ids().into_iter().filter_map(|id| Some((installation.state(&id)?, id)));
    let selected = states.filter(|(state, _)| *state != ClusterState::Unselected);
    let surveys = stream::iter(selected).map(async |(state, id)| {
        let too_slow =
            |_| Err(SyncError::Route(format!("it did not finish answering within {CLUSTER_TIMEOUT:?}")));
        let survey = timeout(CLUSTER_TIMEOUT, survey(installation, &id)).await.unwrap_or_else(too_slow);
        ClusterSurvey {
            advertised: advertised.get(id.as_str()).cloned().unwrap_or_default(),
            is_switched_on: installation
                .rancher
                .view
                .read()
                .clusters
                .get(id.as_str())
                .is_some_and(|switch| switch.on),
            is_direct: matches!(installation.routes.route(&id), Some(Route::Direct(_))),
            state,
            survey,
            id,
        }
    });
    let mut surveys: Vec<_> = surveys.buffer_unordered(CLUSTERS_AT_ONCE).collect().await;
    surveys.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(surveys)
}

async fn survey(installation: &Installation, id: &ClusterId) -> Result<Survey, SyncError> {
    let clusters = installation.connect_once(id).await?;
    Survey::of_all(&clusters, clusters.list_beside(&installation.rancher.view).await?).await
}
