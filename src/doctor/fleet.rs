//! `doctor --all`, which reports one row for each cluster.

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::{
    advertised,
    finding::{CheckStatus, Finding},
};
use crate::sync::{ClusterState, ClusterSurvey, Installation, Survey, SyncError, survey_fleet};

const CHECK: &str = "fleet.mirror";
const ENDPOINTS_AT_ONCE: usize = 64;
const LOOK_CLOSER: &str =
    "`ace-proxy doctor --management-kubeconfig FILE --kubeconfig FILE --cluster-id ID` says more";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterReport {
    pub id: String,
    pub name: String,
    /// The worst status among the cluster's findings.
    pub status: CheckStatus,
    /// `on`, `off`, or `always` for a cluster that is mirrored although ACE is off.
    pub switch: &'static str,
    /// `tunnel` or `direct`.
    pub route: &'static str,
    pub mirror: Finding,
    /// A lower bound on how long the oldest missing write has been due, or `None` if nothing is mirrored or
    /// the lag is unknown.
    pub lag_seconds: Option<u64>,
    pub skipped_tokens: Option<usize>,
    /// The result for the endpoint, or `None` for a cluster that is not served.
    pub endpoint: Option<Finding>,
}

pub async fn diagnose_fleet(installation: &Installation) -> Result<Vec<ClusterReport>, SyncError> {
    let reports = stream::iter(survey_fleet(installation).await?).map(report);
    Ok(reports.buffered(ENDPOINTS_AT_ONCE).collect().await)
}

async fn report(cluster: ClusterSurvey) -> ClusterReport {
    let is_served = cluster.state == ClusterState::Served;
    let mirror = match &cluster.survey {
        Ok(survey) if is_served => of_served(survey),
        Ok(survey) => of_switched_off(survey),
        Err(error) => {
            let remedy =
                "check that Rancher shows the cluster as connected, and the credential that reaches it";
            let status = if is_served { CheckStatus::Fail } else { CheckStatus::Warn };
            Finding { status, ..Finding::fail(CHECK, error.to_string(), remedy) }
        }
    };
    let endpoint = if is_served { Some(advertised::examine(&cluster.advertised).await) } else { None };
    let compared = cluster.survey.as_ref().ok().filter(|_| is_served);
    ClusterReport {
        id: cluster.id.to_string(),
        name: cluster.advertised.display_name.clone(),
        status: endpoint.iter().fold(mirror.status, |worst, finding| worst.max(finding.status)),
        switch: match (cluster.is_switched_on, is_served) {
            (true, _) => "on",
            (false, true) => "always",
            (false, false) => "off",
        },
        route: if cluster.is_direct { "direct" } else { "tunnel" },
        lag_seconds: compared.map(|survey| survey.lag.as_secs()),
        skipped_tokens: compared.map(|survey| survey.skipped.len()),
        mirror,
        endpoint,
    }
}

fn of_served(survey: &Survey) -> Finding {
    let Survey { current, overdue, revoked, skipped, .. } = survey;
    if !overdue.is_empty() || !revoked.is_empty() {
        let message = format!("stalled; writes due: {}", overdue.len() + revoked.len());
        return Finding::fail(
            CHECK,
            message,
            "run `ace-proxy sync --all`; if it runs, its log says what holds it up",
        );
    }
    let message = format!("up to date; tokens: {current}");
    if skipped.is_empty() { Finding::ok(CHECK, message) } else { Finding::warn(CHECK, message, LOOK_CLOSER) }
}

fn of_switched_off(survey: &Survey) -> Finding {
    match (survey.revoked.len() + survey.unadopted.len(), survey.current) {
        (0, 0) => Finding::ok(CHECK, "nothing is mirrored"),
        (0, count) => {
            let remedy = "unless a `sync --always` serves it, mark the Cluster with ace-proxy/always=true or remove them";
            Finding::warn(CHECK, format!("tokens that still work: {count}"), remedy)
        }
        (count, _) => {
            Finding::fail(CHECK, format!("tokens that Rancher can no longer revoke: {count}"), LOOK_CLOSER)
        }
    }
}
