//! `doctor --all`, which reports one row for each cluster.

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::{
    advertised, bypass,
    bypass::Protections,
    finding::{CheckStatus, Finding},
    locks::ClusterLocks,
    user_access,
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
    /// Whether the person of `--user` would be admitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Finding>,
    /// A way around the locks that are in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bypass: Option<Finding>,
}

/// The inputs that `doctor --all` was given.
pub struct FleetCase {
    pub logs_in: bool,
    pub user: Option<String>,
}

#[derive(Serialize)]
pub struct FleetReport {
    /// Whether nothing failed, and the person of `--user` is admitted to at least one cluster.
    pub ok: bool,
    /// The failure of Rancher's server, if it keeps every cluster behind it from being reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rancher: Option<Finding>,
    pub clusters: Vec<ClusterReport>,
}

pub async fn diagnose_fleet(installation: &Installation, case: &FleetCase) -> Result<FleetReport, SyncError> {
    let surveys = survey_fleet(installation).await?;
    let rancher = rancher_outage(&surveys);
    let reports = stream::iter(surveys).map(|cluster| report(cluster, case, rancher.is_some()));
    let clusters: Vec<_> = reports.buffered(ENDPOINTS_AT_ONCE).collect().await;
    let is_admitted =
        |cluster: &ClusterReport| cluster.user.as_ref().is_some_and(|user| user.status == CheckStatus::Ok);
    let ok = rancher.is_none()
        && clusters.iter().all(|cluster| cluster.status != CheckStatus::Fail)
        && (case.user.is_none() || clusters.iter().any(is_admitted));
    Ok(FleetReport { ok, rancher, clusters })
}

/// Returns a failure if there are several clusters behind Rancher's tunnel, and the tunnel reaches none of them.
fn rancher_outage(surveys: &[ClusterSurvey]) -> Option<Finding> {
    let behind_rancher = || surveys.iter().filter(|cluster| !cluster.is_direct);
    if behind_rancher().count() < 2 || behind_rancher().any(|cluster| cluster.survey.is_ok()) {
        return None;
    }
    let error = behind_rancher().find_map(|cluster| tunnel_error(cluster.survey.as_ref().err()?))?;
    let message = format!("Rancher is down, or its tunnel reaches no cluster: {error}");
    Some(Finding::fail(
        "fleet.rancher",
        message,
        "check Rancher's server; the ENDPOINT column does not depend on it",
    ))
}

/// Returns the cause of an error if the request did not get through Rancher's server.
fn tunnel_error(error: &SyncError) -> Option<String> {
    match error {
        SyncError::Read(_, cause) if cause.is_unreachable() => Some(cause.to_string()),
        SyncError::Route(cause) => Some(cause.clone()),
        _ => None,
    }
}

async fn report(cluster: ClusterSurvey, case: &FleetCase, is_rancher_down: bool) -> ClusterReport {
    let is_served = cluster.state == ClusterState::Served;
    let mirror = match &cluster.survey {
        Ok(survey) if is_served => of_served(survey),
        Ok(survey) => of_switched_off(survey),
        Err(error) => {
            let remedy =
                "check that Rancher shows the cluster as connected, and the credential that reaches it";
            let status = if is_served { CheckStatus::Fail } else { CheckStatus::Warn };
            let is_behind_outage = is_rancher_down && !cluster.is_direct && tunnel_error(error).is_some();
            let message = if is_behind_outage { "not checked".into() } else { error.to_string() };
            Finding { status, ..Finding::fail(CHECK, message, remedy) }
        }
    };
    let endpoint = if is_served { Some(advertised::examine(&cluster, case.logs_in).await) } else { None };
    let (user, bypass) = examine_access(&cluster, case.user.as_deref(), endpoint.as_ref()).await;
    let compared = cluster.survey.as_ref().ok().filter(|_| is_served);
    ClusterReport {
        id: cluster.id.to_string(),
        name: cluster.advertised.display_name.clone(),
        status: [&endpoint, &user, &bypass]
            .into_iter()
            .flatten()
            .fold(mirror.status, |worst, finding| worst.max(finding.status)),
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
        user,
        bypass,
    }
}

/// Returns the findings for the person of `--user`, and for a way around the locks.
async fn examine_access(
    cluster: &ClusterSurvey,
    user: Option<&str>,
    endpoint: Option<&Finding>,
) -> (Option<Finding>, Option<Finding>) {
    let Some(endpoint) = endpoint else { return (None, None) };
    let Some(ace) = cluster.downstream.as_ref().filter(|_| cluster.survey.is_ok()) else {
        let remedy = "run doctor again when the cluster can be reached";
        return (user.map(|_| Finding::warn(user_access::CHECK, "not checked", remedy)), None);
    };
    let (locks, of_locks) = ClusterLocks::examine(ace).await;
    let bypass =
        bypass::examine(&ace.client, Protections { has_locks: locks.has_any(), records: false }).await;
    let bypass = bypass.filter(|finding| finding.status != CheckStatus::Ok);
    let Some(user) = user else { return (None, bypass) };
    let mut access = match of_locks.into_iter().find(|finding| finding.status == CheckStatus::Fail) {
        Some(unreadable_locks) => unreadable_locks,
        None => user_access::examine(ace, user, &locks, &[]).await,
    };
    if access.status == CheckStatus::Ok && endpoint.status == CheckStatus::Fail {
        let message = format!("no: the endpoint fails; otherwise {}", access.message);
        access = Finding { check: access.check, message, ..endpoint.clone() };
    }
    (Some(access), bypass)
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
