//! Checking whether a cluster can be reached with the given credential, and whether it serves ACE's
//! resources.

use futures_util::future::join_all;
use http::StatusCode;

use super::finding::{Finding, expiry};
use crate::{
    apiserver::{
        client::{ApiError, Client, Resource},
        upstream::credential::{Cluster, ClusterSource},
    },
    common::{config::Namespace, identity::ANONYMOUS_USER},
    resources::rancher::ace::{AceApi, TOKENS, USER_ATTRIBUTES},
};

/// Connects to the downstream cluster. Returns `None` if no further check can run against it.
pub async fn reach(
    source: &ClusterSource,
    namespace: &Namespace,
    findings: &mut Vec<Finding>,
) -> Option<AceApi> {
    const CREDENTIAL: &str = "cluster.credential";
    const REPLACE: &str = "give the kubeconfig a working credential; the proxy reloads it without a restart";
    let mut fail =
        |check, message: String, remedy: &str| findings.push(Finding::fail(check, message, remedy));
    let remedy = "name a usable kubeconfig with --kubeconfig, or the proxy's config file with --config";
    let cluster =
        Cluster::load(source).map_err(|error| fail("cluster.kubeconfig", error.to_string(), remedy)).ok()?;
    let end = cluster
        .credential_expiry()
        .await
        .map_err(|error| fail(CREDENTIAL, error.to_string(), REPLACE))
        .ok()?;
    let renew = "renew it, unless that happens by itself; the proxy reloads it without a restart";
    // Azure's tokens are always short-lived and always renewed, so their expiry is not reported.
    findings.extend(
        end.filter(|_| source.azure.is_none())
            .map(|end| expiry("cluster.expiry", "the credential", end, renew)),
    );

    let server = cluster.server();
    let client = Client::connect(cluster).await;
    let version = match version(&client).await {
        Ok(version) => version,
        Err(error @ ApiError::Credential(_)) => {
            findings.push(Finding::fail(CREDENTIAL, format!("{server}: {error}"), REPLACE));
            return None;
        }
        Err(error) => {
            findings.push(unreachable("cluster.reachable", &server, &error));
            return None;
        }
    };
    findings.push(Finding::ok("cluster.reachable", format!("{server} answers as {version}")));
    match client.whoami().await {
        Ok(Some(user)) if user == ANONYMOUS_USER => {
            let message = format!("the apiserver sees no credential, only {ANONYMOUS_USER}");
            findings.push(Finding::fail(CREDENTIAL, message, REPLACE));
            return None;
        }
        Ok(Some(user)) => findings.push(Finding::ok(CREDENTIAL, format!("the credential is that of {user}"))),
        Ok(None) => {}
        Err(error) => findings.push(Finding::fail(
            CREDENTIAL,
            format!("cannot ask whose the credential is: {error}"),
            "run doctor again",
        )),
    }
    Some(AceApi { client, namespace: namespace.clone() })
}

pub async fn reach_management(source: &ClusterSource) -> Result<Client, Finding> {
    let remedy = "give --management-kubeconfig a kubeconfig for the cluster that Rancher runs in";
    let cluster = Cluster::load(source)
        .map_err(|error| Finding::fail("management.kubeconfig", error.to_string(), remedy))?;
    let server = cluster.server();
    let client = Client::connect(cluster).await;
    version(&client).await.map_err(|error| unreachable("management.reachable", &server, &error))?;
    Ok(client)
}

async fn version(client: &Client) -> Result<String, ApiError> {
    match client.get("/version").await {
        Ok(info) => Ok(format!("Kubernetes {}", info["gitVersion"].as_str().ok_or(ApiError::Malformed)?)),
        Err(error) if error.is(StatusCode::FORBIDDEN) => Ok("Kubernetes".into()),
        Err(error) => Err(error),
    }
}

fn unreachable(check: &'static str, server: &str, error: &ApiError) -> Finding {
    let remedy = "check the kubeconfig's server, CA and credential, and that the apiserver is up and can be reached from here";
    Finding::fail(check, format!("{server}: {error}"), remedy)
}

pub async fn crds(ace: &AceApi) -> Vec<Finding> {
    join_all([TOKENS, USER_ATTRIBUTES].map(|resource| crd(ace, resource))).await
}

async fn crd(ace: &AceApi, resource: Resource) -> Finding {
    const CHECK: &str = "cluster.crds";
    let name = format!("{}.{}", resource.plural, resource.group);
    match is_served(ace, resource).await {
        Ok(true) => Finding::ok(CHECK, format!("{name} is served")),
        Ok(false) => Finding::fail(
            CHECK,
            format!(
                "the CRD {name} is not served, so no token exists here; Rancher installs it, and mirrors the tokens scoped to this cluster, only if ACE was on when it started"
            ),
            "start `ace-proxy serve` with `enabled: true` or run `ace-proxy crds | kubectl apply -f -`; then restart Rancher or run `ace-proxy sync`",
        ),
        Err(error) => {
            Finding::fail(CHECK, format!("cannot tell whether {name} is served: {error}"), "run doctor again")
        }
    }
}

async fn is_served(ace: &AceApi, resource: Resource) -> Result<bool, ApiError> {
    let api = ace.of(resource);
    match api.is_served().await {
        Err(error) if error.is(StatusCode::FORBIDDEN) => api.is_discovered().await,
        served => served,
    }
}

/// Returns whether the namespace is known to be missing. The credential may not be permitted to read it.
pub async fn namespace_is_missing(ace: &AceApi) -> bool {
    let path = format!("/api/v1/namespaces/{}", ace.namespace);
    let answer = ace.client.get(&path).await;
    answer.is_err_and(|error| error.is(StatusCode::NOT_FOUND))
}
