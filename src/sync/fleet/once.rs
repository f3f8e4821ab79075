//! A single pass over all clusters, for `sync --all --once` and `--dry-run`.

use futures_util::{StreamExt, stream};
use tracing::{Instrument, error_span};

use super::{installation::Installation, withdraw::Withdrawal};
use crate::{
    rancher::ClusterId,
    sync::{
        cluster_state::ClusterState,
        error::{Outcome, SyncError},
        once::{Event, Pass},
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
            return pass.settle_all(&sides, state, &mut report).await;
        }
        let withdrawal = Withdrawal { installation, clusters: &clusters, state, dry_run };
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
