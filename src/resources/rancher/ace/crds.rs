//! The CustomResourceDefinitions of ACE's two resources.

use serde_json::json;

use super::api::{AceApi, TOKENS, USER_ATTRIBUTES};
use crate::apiserver::client::{Api, ApiError, Definition, InstallError, Presence, Resource};

pub fn definitions() -> [Definition; 2] {
    [definition(TOKENS), definition(USER_ATTRIBUTES)]
}

/// Returns a CRD with an open schema, as Rancher's has, plus printer columns.
fn definition(resource: Resource) -> Definition {
    let enabled = ["Enabled", "boolean", ".enabled"];
    let columns = if resource == TOKENS {
        vec![
            ["User", "string", ".userName"],
            enabled,
            ["Expires", "string", ".expiresAt"],
            ["Last used", "date", ".lastUsedAt"],
        ]
    } else {
        vec![enabled, ["Refreshed", "date", ".lastRefresh"]]
    };
    Definition {
        resource,
        schema: json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        columns,
    }
}

/// Creates whichever CRD is missing, and returns once both are served.
pub async fn install(api: &AceApi) -> Result<(), InstallError> {
    let [tokens, users] = [TOKENS, USER_ATTRIBUTES].map(|resource| api.of(resource));
    tokio::try_join!(install_one(&tokens), install_one(&users))?;
    Ok(())
}

pub async fn install_one(collection: &Api) -> Result<(), InstallError> {
    definition(collection.resource).install(collection).await
}

/// Installs the CRD of `collection` if it is missing. A watch calls this before each list, so that a deleted
/// CRD is restored.
pub async fn ensure(collection: &Api) -> Result<Presence, ApiError> {
    if collection.resource.is_optional {
        install_one(collection).await?;
    }
    Ok(Presence::Required)
}
