//! A single pass over all clusters, for `sync --all --once`, `--dry-run` and `doctor --all`.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::timeout;
use tracing::{Instrument, error_span};

use super::{cleanup::Cleanup, installation::Installation, route::Route};
use crate::{
    resources::rancher::{Advertised, ClusterId, Provisioned, ace::AceApi},
    sync::{
        cluster_state::ClusterState,
        error::{Outcome, SyncError},
        once::{Event, Pass},
        survey::Survey,
    },
};

const CLUSTERS_AT_ONCE: usize = 8;

/// Makes one pass over each cluster, and reports each cluster's events together. Events that concern no
/// particular cluster have no id.
pub async fn pass_over_fleet(
    installation: &Installation,
    dry_run: bool,
    mut report: impl FnMut(Option<&ClusterId>, Event),
) -> Result<(), SyncError> {
    installation.list().await?;
    installation
        .rancher
        .view
        .write()
        .errors
        .drain(..)
        .for_each(|error| report(None, Event::PassFailed(error)));
    let passes = stream::iter(installation.ids()).map(async |id| {
        let events = pass_over(installation, &id, dry_run).instrument(error_span!("cluster", %id)).await;
        (id, events)
    });
    let mut passes = passes.buffer_unordered(CLUSTERS_AT_ONCE);
    while let Some((id, events)) = passes.next().await {
        for event in events {
            report(Some(&id), event);
        }
    }
    Ok(())
}

async fn pass_over(installation: &Installation, id: &ClusterId, dry_run: bool) -> Vec<Event> {
    let mut events = Vec::new();
    let Some(state) = installation.state(id) else { return events };
    let mut is_ours = state == ClusterState::Served;
    let mut report = |event| events.push(event);
    let pass = async {
        let clusters = installation.connect_once(id).await?;
        if state == ClusterState::Served {
            let sides = clusters.list_beside(&installation.rancher.view).await?;
            let pass = Pass::in_fleet(clusters, installation.options.clone(), dry_run);
            return pass.reconcile_all(&sides, state, &mut report).await;
        }
        let withdrawal = Cleanup { installation, clusters: &clusters, state, dry_run };
        is_ours = withdrawal.is_registered().await?;
        match withdrawal.run(is_ours, &mut report).await? {
            Outcome::Done(()) => Ok(()),
            Outcome::Stale => Err(SyncError::KeptChanging),
        }
    };
    match pass.await {
        Ok(()) => {}
        Err(error) if is_ours => events.push(Event::PassFailed(error)),
        Err(error) if state == ClusterState::Off => {
            events.push(Event::Remark(format!(
                "ACE is off, and the cluster cannot be searched for old tokens: {error}"
            )));
        }
        Err(_) => {}
    }
    events
}

/// The concurrency is high because a cluster that hangs occupies a slot until its deadline.
const SURVEYS_AT_ONCE: usize = 64;
/// The time limit for one cluster whose server keeps answering but never finishes.
const CLUSTER_TIMEOUT: Duration = Duration::from_mins(2);

pub struct ClusterSurvey {
    pub id: ClusterId,
    pub advertised: Arc<Advertised>,
    pub provisioned: Option<Arc<Provisioned>>,
    /// The client for the cluster, if there is a route to it.
    pub downstream: Option<AceApi>,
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
    let states = installation.ids().into_iter().filter_map(|id| Some((installation.state(&id)?, id)));
    let selected = states.filter(|(state, _)| *state != ClusterState::Unselected);
    let surveys = stream::iter(selected).map(async |(state, id)| {
        let too_slow = |_| {
            Err(SyncError::Route(format!("the cluster did not finish answering within {CLUSTER_TIMEOUT:?}")))
        };
        let mut downstream = None;
        let survey = async {
            let clusters = installation.connect_once(&id).await?;
            downstream = Some(clusters.downstream.clone());
            Survey::of_all(&clusters, clusters.list_beside(&installation.rancher.view).await?).await
        };
        let survey = timeout(CLUSTER_TIMEOUT, survey).await.unwrap_or_else(too_slow);
        ClusterSurvey {
            advertised: installation.advertised(&id),
            provisioned: installation.rancher.view.read().provisioned(&id),
            downstream,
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
    let mut surveys: Vec<_> = surveys.buffer_unordered(SURVEYS_AT_ONCE).collect().await;
    surveys.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(surveys)
}
