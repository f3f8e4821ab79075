//! The two CustomResourceDefinitions, and installing them.

use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::info;

use super::api::{AceApi, TOKENS, USER_ATTRIBUTES};
use crate::k8s::{Api, ApiError, Presence, Resource};

const CRDS_PATH: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const SERVED_POLL: Duration = Duration::from_millis(50);
/// How often a new CRD is looked for. With several apiservers, a new CRD is held back for 5 s.
const SERVED_POLLS: u32 = 200;

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("cannot list {0}: {1}")]
    List(&'static str, ApiError),
    #[error("cannot create the CRD for {0} (`ace-proxy crds` prints it, to apply by hand): {1}")]
    Create(&'static str, ApiError),
    #[error("the CRD for {0} exists but is not served: it is being deleted, or lacks version v3")]
    NotServed(&'static str),
}

pub fn definitions() -> [Value; 2] {
    [definition(TOKENS), definition(USER_ATTRIBUTES)]
}

/// A CRD of Rancher's shape, one open schema, with printer columns added.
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
pub async fn install(api: &AceApi) -> Result<(), InstallError> {
    let [tokens, users] = [TOKENS, USER_ATTRIBUTES].map(|resource| api.of(resource));
    tokio::try_join!(install_one(&tokens), install_one(&users))?;
    Ok(())
}

/// Creates one CRD if it is missing, and returns once it is served.
///
/// A CRD that exists is never changed, so replicas may race, and no right on CRDs is then needed at all.
pub async fn install_one(collection: &Api) -> Result<(), InstallError> {
    let resource = collection.resource;
    let is_served =
        async || collection.is_served().await.map_err(|error| InstallError::List(resource.plural, error));
    if is_served().await? {
        return Ok(());
    }
    match collection.client.post::<Value>(CRDS_PATH, &definition(resource)).await {
        Ok(_) => info!(resource = resource.plural, "installed the CRD"),
        Err(error) if error.is(StatusCode::CONFLICT) => {}
        Err(error) => return Err(InstallError::Create(resource.plural, error)),
    }
    for _ in 0..SERVED_POLLS {
        if is_served().await? {
            return Ok(());
        }
        sleep(SERVED_POLL).await;
    }
    Err(InstallError::NotServed(resource.plural))
}

/// What a follower does before each list, so that a deleted CRD comes back.
pub async fn ensure(collection: &Api) -> Result<Presence, ApiError> {
    if collection.resource.is_optional {
        install_one(collection).await.map_err(|error| match error {
            InstallError::List(_, cause) => cause,
            other => ApiError::failed(other),
        })?;
    }
    Ok(Presence::Required)
}
