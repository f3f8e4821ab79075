//! Checking the management cluster for the reason why a token is not downstream.

use std::{collections::BTreeSet, fmt::Display};

use super::finding::{CheckStatus, Finding};
use crate::{
    apiserver::client::Client,
    common::util::text::{first_of, printable},
    resources::rancher::{
        CLUSTER_LABEL, ClusterId, GET_SCOPED_TOKEN, Scope,
        ace::{AceApi, People, TOKENS},
        directory::{ACCESS, ACCESS_NAME},
        is_from_rancher, object_name,
    },
    sync::{
        ClusterScope, ClusterState, Clusters, Key, Management, Survey, SyncError, UNPROVEN, USER_DIFFERS,
        USER_DIFFERS_REMEDY,
    },
};

const EXAMPLES_SHOWN: usize = 3;
const TOKENS_SAMPLED: u32 = 20;
const RUN_SYNC: &str =
    "run `ace-proxy sync`, or restart Rancher; if sync is running, its /readyz and log say what holds it up";

/// Returns the cluster's id: the one that is `given`, or else the one that its tokens show.
pub async fn cluster_id(
    management: &Client,
    downstream: &AceApi,
    given: Option<&str>,
) -> Result<Option<ClusterId>, Finding> {
    match given.map(str::parse::<ClusterId>) {
        Some(id) => id.map(Some).map_err(|problem| {
            Finding::fail("management.cluster", problem.to_string(), "correct --cluster-id")
        }),
        None => Ok(inferred_id(management, downstream).await),
    }
}

/// Checks one token or, without a token name, the ACE switch and the whole mirror.
pub async fn examine(
    management: &Client,
    downstream: &AceApi,
    id: Option<ClusterId>,
    token_name: Option<&str>,
) -> Vec<Finding> {
    let clusters = |id| Clusters::new(management.clone(), downstream.clone(), id);
    let mut findings = Vec::new();
    let examined = match (id, token_name.map(object_name)) {
        (None, Some(name)) if is_unexplained(management, downstream, name).await => {
            let finding = unknown_id(format!(
                "token {name}, which Rancher's mirror wrote and Rancher does not have, could not be examined"
            ));
            return vec![Finding { status: CheckStatus::Fail, ..finding }];
        }
        (id, Some(name)) => examine_token(management, clusters, id, name, &mut findings).await,
        (Some(id), None) => examine_cluster(&clusters(id), &mut findings).await,
        (None, None) => {
            let finding = unknown_id("the ACE switch and the mirror could not be examined");
            return vec![Finding { status: CheckStatus::Fail, ..finding }];
        }
    };
    if let Err(SyncError::WrongCluster(sign)) = examined {
        findings.push(Finding::fail(
            "management.cluster",
            sign.to_string(),
            "give the --cluster-id of this cluster",
        ));
    } else if let Err(error) = examined {
        let remedy =
            "check the kubeconfigs, and that they have permission to read what `ace-proxy sync` reads";
        findings.push(Finding::fail("management.access", error.to_string(), remedy));
    }
    findings
}

/// Returns the cluster id of the first few downstream tokens, from their labels or from Rancher, if all
/// agree.
async fn inferred_id(management: &Client, downstream: &AceApi) -> Option<ClusterId> {
    let mut ids = BTreeSet::new();
    for token in downstream.of(TOKENS).sample(TOKENS_SAMPLED).await.ok()? {
        if let Some(id) = token.label(CLUSTER_LABEL) {
            ids.insert(id.to_owned());
        } else if let [Scope::Cluster(id)] = &scopes_of(management, token.name()).await.ok()?[..] {
            ids.insert(id.clone());
        }
    }
    // A cluster where people only sign in has no tokens, so the directory's label is used.
    if ids.is_empty() {
        let access = downstream.of(ACCESS).get(ACCESS_NAME).await.ok()??;
        return access.label(CLUSTER_LABEL)?.parse().ok();
    }
    ids.first().filter(|_| ids.len() == 1)?.parse().ok()
}

async fn scopes_of(management: &Client, name: &str) -> Result<Vec<Scope>, SyncError> {
    Management::new(management.clone(), ClusterScope::Fleet { selector: None }).scopes(name).await
}

/// Returns whether Rancher's mirror wrote a token that Rancher does not have.
async fn is_unexplained(management: &Client, downstream: &AceApi, name: &str) -> bool {
    downstream.of(TOKENS).get(name).await.is_ok_and(|token| token.as_ref().is_some_and(is_from_rancher))
        && scopes_of(management, name).await.is_ok_and(|scopes| scopes.is_empty())
}

fn unknown_id(consequence: impl Display) -> Finding {
    let message = format!("this cluster's id in Rancher is not known, so {consequence}");
    Finding::warn("management.cluster", message, "give --cluster-id")
}

async fn examine_cluster(clusters: &Clusters, findings: &mut Vec<Finding>) -> Result<(), SyncError> {
    let Some(on) = is_served(clusters, findings).await? else { return Ok(()) };
    let survey = Survey::of_cluster(clusters).await?;
    findings.extend(mirror(clusters, on, &survey));
    if !survey.skipped.is_empty() {
        let skipped = examples_of(survey.skipped.iter().map(|(key, reason)| format!("{key}: {reason}")));
        let message = format!("not every token can be mirrored: {skipped}");
        findings.push(Finding::warn(
            "management.skipped",
            message,
            "give --token-name for each one's remedy",
        ));
    }
    let differing = differing(&survey, &clusters.downstream).await;
    findings.extend([leftovers(&survey, on), differing, strays(&survey)].into_iter().flatten());
    Ok(())
}

async fn examine_token(
    management: &Client,
    clusters: impl Fn(ClusterId) -> Clusters,
    id: Option<ClusterId>,
    name: &str,
    findings: &mut Vec<Finding>,
) -> Result<(), SyncError> {
    let scopes = scopes_of(management, name).await?;
    let is_for = |id: &ClusterId| scopes.contains(&Scope::Cluster(id.to_string()));
    let claimed = scopes.iter().find_map(|scope| match scope {
        Scope::Cluster(id) => id.parse::<ClusterId>().ok(),
        Scope::Unscoped => None,
    });
    let id = id.or_else(|| {
        let assumed = claimed.as_ref()?;
        findings.push(unknown_id(format!(
            "the token's cluster id, {assumed}, is assumed; if this cluster has another id, the token is for another cluster"
        )));
        Some(assumed.clone())
    });
    let Some(clusters) =
        id.clone().map(clusters).filter(|clusters| is_for(&clusters.id) || scopes.is_empty())
    else {
        findings.push(out_of_scope(&printable(name), scopes.first(), id.as_ref()));
        return Ok(());
    };
    let survey = Survey::of_token(&clusters, name).await?;
    if scopes.is_empty() {
        findings.push(out_of_scope(&printable(name), None, Some(&clusters.id)));
        findings.extend([leftovers(&survey, true), stalled(&survey), strays(&survey)].into_iter().flatten());
        return Ok(());
    }
    findings.push(match survey.skipped.first() {
        None => Finding::ok(
            "management.token",
            format!("Rancher has token {name}, scoped to cluster {}", clusters.id),
        ),
        Some((_, reason)) => Finding::fail(
            "management.token",
            format!("token {name} cannot be mirrored: {reason}"),
            reason.remedy(),
        ),
    });
    findings.extend(differing(&survey, &clusters.downstream).await);
    let Some(on) = is_served(&clusters, findings).await? else { return Ok(()) };
    findings.extend(leftovers(&survey, on));
    if survey.skipped.is_empty() || !on {
        findings.extend(mirror(&clusters, on, &survey));
    }
    Ok(())
}

fn out_of_scope(name: &str, scope: Option<&Scope>, id: Option<&ClusterId>) -> Finding {
    let message = match (scope, id) {
        (None, _) => {
            let message = format!(
                "Rancher has no token {name}: it was deleted, has expired, or never came from Rancher"
            );
            return Finding::warn(
                "management.token",
                message,
                format!("unless `token create` made it, {GET_SCOPED_TOKEN}"),
            );
        }
        (Some(Scope::Unscoped), _) => {
            format!("token {name} is unscoped (not scoped to any cluster), and so never works through ACE")
        }
        (Some(Scope::Cluster(other)), Some(id)) => {
            format!("token {name} is for another cluster, {}, and this is {id}", printable(other))
        }
        (Some(Scope::Cluster(other)), None) => {
            format!("token {name} is for another cluster, {}", printable(other))
        }
    };
    Finding::fail("management.token", message, GET_SCOPED_TOKEN)
}

/// Returns whether the cluster is served, or `None` if Rancher has no such cluster.
async fn is_served(clusters: &Clusters, findings: &mut Vec<Finding>) -> Result<Option<bool>, SyncError> {
    let state = clusters.state(false).await?;
    if state == ClusterState::Gone {
        let message = SyncError::NoCluster(clusters.id.clone()).to_string();
        let remedy = "`kubectl get clusters.management.cattle.io` lists the ids";
        findings.push(Finding::fail("management.cluster", message, remedy));
        return Ok(None);
    }
    Ok(Some(state == ClusterState::Served))
}

fn mirror(clusters: &Clusters, on: bool, survey: &Survey) -> Vec<Finding> {
    let id = &clusters.id;
    let position = match on {
        true => format!("ACE is on in Rancher for cluster {id}, or the cluster is marked ace-proxy/always"),
        false => format!("ACE is off in Rancher for cluster {id}"),
    };
    let current = Finding::ok(
        "management.mirror",
        format!("the mirror is up to date; tokens compared: {}", survey.current),
    );
    let remedy = "switch ACE on in Rancher; for a hosted cluster, label its Cluster ace-proxy/always=true";
    match stalled(survey) {
        stalled if on => vec![Finding::ok("management.switch", position), stalled.unwrap_or(current)],
        None if survey.current > 0 => {
            let message = format!("{position}: revocations arrive only while `ace-proxy sync --always` runs");
            vec![Finding::warn("management.switch", message, remedy), current]
        }
        Some(stalled) if survey.current > 0 => {
            vec![Finding::fail("management.switch", position, remedy), stalled]
        }
        _ => vec![Finding::fail(
            "management.switch",
            format!("{position}, so tokens are not mirrored"),
            remedy,
        )],
    }
}

fn stalled(survey: &Survey) -> Option<Finding> {
    let message = format!(
        "the mirror is stalled or was never started; it has yet to {}",
        examples_of(survey.overdue.iter())
    );
    (!survey.overdue.is_empty()).then(|| Finding::fail("management.mirror", message, RUN_SYNC))
}

/// Reports the tokens that Rancher's mirror wrote and that Rancher can no longer revoke.
fn leftovers(survey: &Survey, on: bool) -> Option<Finding> {
    let unadopted = if on { &[][..] } else { &survey.unadopted };
    let names: Vec<_> = survey.revoked.iter().chain(unadopted).collect();
    let what = if on { "were revoked in Rancher" } else { "were left behind when ACE went off" };
    let message = format!(
        "tokens that {what} are still downstream, where Rancher can no longer revoke them: {}",
        examples_of(names.iter())
    );
    let remedy = match survey.is_proven {
        true => "run `ace-proxy sync`, which removes them".into(),
        false => format!("sync leaves them: {UNPROVEN}"),
    };
    (!names.is_empty()).then(|| Finding::fail("management.leftovers", message, remedy))
}

async fn differing(survey: &Survey, downstream: &AceApi) -> Option<Finding> {
    if survey.differing.is_empty() {
        return None;
    }
    let people = People::list(downstream).await;
    let users = survey.differing.iter().map(|key| match key {
        Key::User(name) => format!("user {}", people.describe(name)),
        other => other.to_string(),
    });
    let message = format!("{}: {USER_DIFFERS}", examples_of(users));
    Some(Finding::warn("management.users", message, USER_DIFFERS_REMEDY))
}

fn strays(survey: &Survey) -> Option<Finding> {
    let message = format!(
        "downstream has tokens that Rancher does not, perhaps revoked ones: {}",
        examples_of(survey.strays.iter())
    );
    let remedy =
        "no mirror has labelled them, so sync leaves them: remove each with `ace-proxy token revoke NAME`";
    (!survey.strays.is_empty()).then(|| Finding::warn("management.strays", message, remedy))
}

fn examples_of(all: impl ExactSizeIterator<Item = impl Display>) -> String {
    first_of(all, EXAMPLES_SHOWN, "; ")
}
