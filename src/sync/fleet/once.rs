//! `sync --all --once` and `--dry-run`.

use futures_util::{StreamExt, stream};
use tracing::{Instrument, error_span};

use super::{
    installation::Installation, position::Position, registration::Registration, withdraw::Withdrawal,
};
use crate::{
    rancher::ClusterId,
    sync::{
        clusters::Clusters,
        error::SyncError,
        once::{Event, Pass, report_withheld},
    },
};

const CLUSTERS_AT_ONCE: usize = 8;

/// Makes one pass over each cluster, and reports each one's events together. Those of no one cluster come with no id.
pub async fn pass_over_fleet(
    installation: &Installation,
    dry_run: bool,
    mut report: impl FnMut(Option<&ClusterId>, Event),
) -> Result<(), SyncError> {
    installation.list().await?;
    report_withheld(&installation.rancher.view.read(), &mut |event| report(None, event));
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
    let Some(position) = installation.position(id) else { return events };
    let mut is_ours = position == Position::Served;
    let mut report = |event| events.push(event);
    let pass = async {
        let clusters = installation.connect_once(id).await?;
        if position == Position::Served {
            return serve(installation, clusters, dry_run, &mut report).await;
        }
        let withdrawal = Withdrawal { installation, clusters: &clusters, position, dry_run };
        is_ours = withdrawal.is_registered().await?;
        withdrawal.run(is_ours, &mut report).await
    };
    match pass.await {
        Ok(()) => {}
        Err(error) if is_ours => events.push(Event::ClusterFailed(error)),
        Err(error) if position == Position::Off => {
            events.push(Event::Remark(format!(
                "ACE is off, and the cluster cannot be searched for old tokens: {error}"
            )));
        }
        Err(_) => {}
    }
    events
}

async fn serve(
    installation: &Installation,
    clusters: Clusters,
    dry_run: bool,
    report: &mut (impl FnMut(Event) + Send),
) -> Result<(), SyncError> {
    let sides = clusters.list_beside(&installation.rancher.view).await?;
    let registration = Registration::new(&clusters, &installation.name);
    if !dry_run && sides.view().downstream.is_plausible(&clusters) {
        installation.confirm(&clusters.id, Position::Served).await?;
        registration.stand().await?;
    }
    let pass = Pass::in_fleet(clusters.clone(), installation.options.clone(), dry_run);
    pass.settle_all(&sides, true, Some(&registration.key()), report).await
}
