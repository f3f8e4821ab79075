//! Choosing and running the checks that the given inputs allow.

use std::{path::PathBuf, time::Duration};

use super::{
    authentication, bypass,
    bypass::Protections,
    client, cluster,
    finding::{CheckStatus, Finding},
    identity_mode,
    locks::ClusterLocks,
    login_name, management, permissions, principal, rancher_login, records, settings, sign_in,
    sign_in::{Identified, SignInSubject},
    token,
    token::PastedToken,
    user_access,
};
use crate::{
    apiserver::upstream::credential::ClusterSource,
    common::{
        config::{Config, Overrides},
        util::files::Files,
    },
    dataplane::authn::jwt::Issuers,
    resources::rancher::ace::AceApi,
    sync::Clusters,
};

/// The time limit for one group of checks, for a server that keeps answering but never finishes.
const PART_TIMEOUT: Duration = Duration::from_mins(2);

/// The inputs that `doctor` was given.
pub struct Case {
    pub config_file: Option<PathBuf>,
    pub overrides: Overrides,
    pub token: Option<PastedToken>,
    pub subject: Option<SignInSubject>,
    /// The person of `--user`.
    pub user: Option<String>,
    pub client_kubeconfig: Option<PathBuf>,
    pub client_context: Option<String>,
    pub management: Option<ClusterSource>,
    pub cluster_id: Option<String>,
}

impl Case {
    /// Returns whether the cluster itself is checked. A user with only their own kubeconfig has no other
    /// access, and `KUBECONFIG` may name a different cluster.
    fn involves_cluster(&self, config: &Config) -> bool {
        self.client_kubeconfig.is_none()
            || self.config_file.is_some()
            || self.token.is_some()
            || self.subject.is_some()
            || self.user.is_some()
            || self.management.is_some()
            || config.upstream != Default::default()
    }
}

pub async fn diagnose(case: Case) -> Vec<Finding> {
    let client = case
        .client_kubeconfig
        .as_deref()
        .map(|file| client::ClientTrial::read(file, case.client_context.as_deref()));
    let token = case.token.clone().or_else(|| client.as_ref()?.token());
    let user_side = async {
        match client {
            Some(plan) => plan.carry_out().await,
            None => Vec::new(),
        }
    };
    let (proxy_side, user_side) = tokio::join!(examine_proxy_side(&case, token.as_ref()), user_side);
    [proxy_side, user_side].concat()
}

async fn examine_proxy_side(case: &Case, token: Option<&PastedToken>) -> Vec<Finding> {
    let (config, document) =
        match Config::load(case.config_file.as_deref(), &case.overrides, &mut Files::default()) {
            Ok(loaded) => loaded,
            Err(error) => {
                return vec![Finding::fail(
                    "config.file",
                    error.to_string(),
                    "correct that, and run doctor again",
                )];
            }
        };
    if !case.involves_cluster(&config) {
        return Vec::new();
    }
    let issuers = authentication::load_issuers(&config, &document).await;
    let loaded = issuers.as_ref().ok();
    let mut of_subject = Vec::new();
    let subject = match &case.subject {
        Some(SignInSubject::Principal(typed)) => {
            match login_name::principal_of(typed, &config, case.management.as_ref()).await {
                Ok(principal) => {
                    sign_in::identify(&SignInSubject::Principal(principal), &config, loaded, &mut of_subject)
                        .await
                }
                Err(finding) => {
                    of_subject.push(finding);
                    None
                }
            }
        }
        Some(subject) => sign_in::identify(subject, &config, loaded, &mut of_subject).await,
        None => None,
    };
    let (settings, of_issuers, cluster) = tokio::join!(
        settings::examine(case.config_file.as_deref(), &config, &document),
        bounded("authentication", authentication::examine(&config, &issuers)),
        examine_cluster(case, &config, loaded, token, subject.as_ref())
    );
    let mut findings = [settings, of_issuers, of_subject, cluster].concat();
    if case.client_kubeconfig.is_none() {
        findings.push(settings::running_proxy(case.config_file.as_ref().map(|_| &config)).await);
    }
    findings
}

async fn examine_cluster(
    case: &Case,
    config: &Config,
    issuers: Option<&Issuers>,
    token: Option<&PastedToken>,
    subject: Option<&Identified>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let Some(ace) =
        cluster::reach(&ClusterSource::from_config(config), &config.namespace, &mut findings).await
    else {
        return findings;
    };
    let allow_reserved = &config.authentication.allow_reserved;
    let stored = async {
        let crds = cluster::crds(&ace).await;
        if crds.iter().any(|finding| finding.status == CheckStatus::Fail) {
            return crds;
        }
        let (locks, lock_findings) = ClusterLocks::examine(&ace).await;
        let one = async {
            match token {
                Some(token) => token::examine(&ace, token, &locks, allow_reserved).await,
                None => Vec::new(),
            }
        };
        let (all, one, sign_in) = tokio::join!(
            bounded("records", records::examine(&ace, &locks, allow_reserved)),
            one,
            bounded("sign-in", sign_in::examine(&ace, config, issuers, subject, &locks))
        );
        let mut findings = [crds, lock_findings, all, one, sign_in].concat();
        let protections = Protections { has_locks: locks.has_any(), records: config.recording.is_some() };
        findings.extend(bypass::examine(&ace.client, protections).await);
        if let Some(user) = &case.user {
            let access = user_access::examine(&ace, user, &locks, allow_reserved).await;
            let status = if access.status == CheckStatus::Ok { CheckStatus::Ok } else { CheckStatus::Fail };
            findings.push(Finding { status, ..access });
        }
        findings
    };
    let (mode, of_mode) = identity_mode::examine(&ace, config).await;
    findings.extend(of_mode);
    let (permissions, naming, stored, mirror) = tokio::join!(
        permissions::examine(&ace, config, issuers, mode),
        bounded("cluster.cost", identity_mode::examine_cost(&ace, config, mode)),
        stored,
        examine_mirror(case, config, &ace, token, subject.and_then(Identified::principal))
    );
    [findings, permissions, naming, stored, mirror].concat()
}

async fn examine_mirror(
    case: &Case,
    config: &Config,
    downstream: &AceApi,
    token: Option<&PastedToken>,
    principal: Option<&str>,
) -> Vec<Finding> {
    let Some(source) = &case.management else { return Vec::new() };

    let rancher = match cluster::reach_management(source).await {
        Ok(rancher) => rancher,
        Err(finding) => return vec![finding],
    };
    let name = token.map(|token| token.name.as_str());
    let examined = async {
        let id = match management::cluster_id(&rancher, downstream, case.cluster_id.as_deref()).await {
            Ok(id) => id,
            Err(finding) => return vec![finding],
        };
        let mut findings = management::examine(&rancher, downstream, id.clone(), name).await;
        if principal.is_some() || !config.authentication.rancher_issuers.is_empty() {
            findings.extend(rancher_login::examine_retention(&rancher).await);
        }
        if let Some((id, principal)) = id.zip(principal) {
            findings.push(
                principal::examine(&Clusters::new(rancher.clone(), downstream.clone(), id), principal).await,
            );
        }
        findings
    };
    bounded("management", examined).await
}

async fn bounded(check: &'static str, part: impl Future<Output = Vec<Finding>>) -> Vec<Finding> {
    tokio::time::timeout(PART_TIMEOUT, part).await.unwrap_or_else(|_| {
        let message = format!("these checks did not finish within {PART_TIMEOUT:?}");
        vec![Finding::fail(check, message, "look into why the server is slow, and run doctor again")]
    })
}
