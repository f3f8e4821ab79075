//! Whether a cluster can be reached with the given credential, and serves ACE's resources.

use futures_util::future::join_all;
use http::{Method, StatusCode};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::finding::{Finding, expiry};
use crate::{
    config::Namespace,
    k8s::{Resource, TOKENS, USER_ATTRIBUTES},
    tokens::{ApiError, Objects},
    upstream::{
        Upstream,
        credential::{Cluster, ClusterSource},
    },
};

pub const WHOAMI_PATH: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const ANONYMOUS: &str = "system:anonymous";

pub fn whoami_question() -> Value {
    json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
}

/// `None` if nothing more can be learned from this cluster.
pub async fn reach(
    source: &ClusterSource,
    namespace: &Namespace,
    findings: &mut Vec<Finding>,
) -> Option<Objects> {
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
    // Azure's tokens are always short-lived, and always renewed.
    findings.extend(
        end.filter(|_| source.azure.is_none())
            .map(|end| expiry("cluster.expiry", "the credential", end, renew)),
    );

    let server = cluster.server();
    let objects = connect(cluster, namespace.clone()).await;
    let version = match version(&objects).await {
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
    // Before Kubernetes 1.28 there is no way to ask.
    let review = objects.call::<Value>(Method::POST, WHOAMI_PATH, &whoami_question()).await;
    let user = match &review {
        Ok(review) => review["status"]["userInfo"]["username"].as_str(),
        Err(error) => error.to_string().contains(ANONYMOUS).then_some(ANONYMOUS),
    };
    if user == Some(ANONYMOUS) {
        findings.push(Finding::fail(
            CREDENTIAL,
            format!("the apiserver sees no credential, only {ANONYMOUS}"),
            REPLACE,
        ));
        return None;
    }
    findings.extend(user.map(|user| Finding::ok(CREDENTIAL, format!("the credential is that of {user}"))));
    Some(objects)
}

pub async fn reach_management(source: &ClusterSource) -> Result<kube::Client, Finding> {
    let remedy = "give --management-kubeconfig a kubeconfig for the cluster that Rancher runs in";
    let cluster = Cluster::load(source)
        .map_err(|error| Finding::fail("management.kubeconfig", error.to_string(), remedy))?;
    let server = cluster.server();
    let objects = connect(cluster, Namespace::default()).await;
    version(&objects).await.map_err(|error| unreachable("management.reachable", &server, &error))?;
    Ok(objects.client)
}

pub async fn connect(cluster: Cluster, namespace: Namespace) -> Objects {
    let upstream = Upstream::start(cluster);
    upstream.started().await;
    Objects { client: upstream.client(), namespace }
}

async fn version(objects: &Objects) -> Result<String, ApiError> {
    match objects.call::<Value>(Method::GET, "/version", &Value::Null).await {
        Ok(info) => Ok(format!("Kubernetes {}", info["gitVersion"].as_str().ok_or(ApiError::NotKubernetes)?)),
        Err(error) if error.is(StatusCode::FORBIDDEN) => Ok("Kubernetes".into()),
        Err(error) => Err(error),
    }
}

fn unreachable(check: &'static str, server: &str, error: &ApiError) -> Finding {
    let remedy = "check the kubeconfig's server, CA and credential, and that the apiserver is up and can be reached from here";
    Finding::fail(check, format!("{server}: {error}"), remedy)
}

pub async fn crds(objects: &Objects) -> Vec<Finding> {
    join_all([TOKENS, USER_ATTRIBUTES].map(|resource| crd(objects, resource))).await
}

async fn crd(objects: &Objects, resource: Resource) -> Finding {
    const CHECK: &str = "cluster.crds";
    let name = format!("{}.{}", resource.plural, resource.group);
    match is_served(objects, resource).await {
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

async fn is_served(objects: &Objects, resource: Resource) -> Result<bool, ApiError> {
    let get = async |path: String| objects.call::<Value>(Method::GET, &path, &Value::Null).await;
    let served = match get(format!("{}?limit=1", resource.path(&objects.namespace))).await {
        // Discovery lags a little behind, but is open to every user.
        Err(error) if error.is(StatusCode::FORBIDDEN) => {
            get(format!("/apis/{}", resource.api_version())).await.map(|group| {
                group["resources"].as_array().into_iter().flatten().any(|it| it["name"] == resource.plural)
            })
        }
        listed => listed.map(|_| true),
    };
    match served {
        Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(false),
        served => served,
    }
}

/// Not everybody may look, so `false` only means that it is not known to be missing.
pub async fn namespace_is_missing(objects: &Objects) -> bool {
    let path = format!("/api/v1/namespaces/{}", objects.namespace);
    let answer = objects.call::<IgnoredAny>(Method::GET, &path, &Value::Null).await;
    answer.is_err_and(|error| error.is(StatusCode::NOT_FOUND))
}
