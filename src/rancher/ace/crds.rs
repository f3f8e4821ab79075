//! The two CustomResourceDefinitions, and installing them.

use std::time::Duration;

use http::Request;
use kube::Client;
use serde_json::{Value, json};
use tracing::info;

use crate::{
    config::Namespace,
    k8s::{Resource, TOKENS, USER_ATTRIBUTES},
    upstream::describe,
};

const CRDS_PATH: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const SERVED_POLL: Duration = Duration::from_millis(50);
/// With several apiservers, a new CRD is held back for 5 s.
const SERVED_POLLS: u32 = 200;

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("cannot list {0}: {1}")]
    List(&'static str, String),
    #[error("cannot create the CRD for {0} (`ace-proxy crds` prints it, to apply by hand): {1}")]
    Create(&'static str, String),
    #[error("the CRD for {0} exists but is not served: it is being deleted, or lacks version v3")]
    NotServed(&'static str),
}

pub fn definitions() -> [Value; 2] {
    [definition(TOKENS), definition(USER_ATTRIBUTES)]
}

/// Rancher's shape, one open schema, with printer columns added.
fn definition(resource: Resource) -> Value {
    let column = |name, kind, path| json!({"name": name, "type": kind, "jsonPath": path});
    let mut columns = vec![column("Enabled", "boolean", ".enabled")];
    if resource == TOKENS {
        columns.insert(0, column("User", "string", ".userName"));
        columns
            .extend([column("Expires", "string", ".expiresAt"), column("Last used", "date", ".lastUsedAt")]);
    } else {
        columns.push(column("Refreshed", "date", ".lastRefresh"));
    }
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", resource.plural, resource.group)},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural, "singular": resource.kind.to_lowercase()},
            "versions": [{
                "name": resource.version,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                "additionalPrinterColumns": columns,
            }],
        },
    })
}

/// Creates whichever CRD is missing, and returns once both are served.
pub async fn install(client: &Client, namespace: &Namespace) -> Result<(), InstallError> {
    tokio::try_join!(
        install_one(client, namespace, TOKENS),
        install_one(client, namespace, USER_ATTRIBUTES)
    )?;
    Ok(())
}

/// Only ever creates, so a CRD that exists is never changed and replicas may race.
/// Where the CRD is already served, no right on CRDs is needed at all.
pub async fn install_one(
    client: &Client,
    namespace: &Namespace,
    resource: Resource,
) -> Result<(), InstallError> {
    if is_served(client, namespace, resource).await? {
        return Ok(());
    }
    let request = Request::post(CRDS_PATH).header("content-type", "application/json");
    let request = request.body(definition(resource).to_string().into_bytes()).expect("the path is valid");
    match client.request_text(request).await {
        Ok(_) => info!(resource = resource.plural, "installed the CRD"),
        Err(kube::Error::Api(status)) if status.code == 409 => {}
        Err(error) => return Err(InstallError::Create(resource.plural, describe(&error))),
    }
    for _ in 0..SERVED_POLLS {
        if is_served(client, namespace, resource).await? {
            return Ok(());
        }
        tokio::time::sleep(SERVED_POLL).await;
    }
    Err(InstallError::NotServed(resource.plural))
}

pub async fn is_served(
    client: &Client,
    namespace: &Namespace,
    resource: Resource,
) -> Result<bool, InstallError> {
    let request = Request::get(format!("{}?limit=1", resource.path(namespace))).body(Vec::new());
    match client.request_text(request.expect("the path is valid")).await {
        Ok(_) => Ok(true),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        // The resource is known, and the apiserver is still warming its cache.
        Err(kube::Error::Api(status)) if status.code == 429 => Ok(true),
        Err(error) => Err(InstallError::List(resource.plural, describe(&error))),
    }
}
