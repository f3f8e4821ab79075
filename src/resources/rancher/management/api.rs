//! The resources of Rancher's management cluster.

use serde_json::Value;

use crate::apiserver::client::{Api, Client, Object, Resource, SECRETS};

pub const CLUSTERS: Resource = management("Cluster", "clusters");
pub const RANCHER_TOKENS: Resource = management("Token", "tokens");
pub const RANCHER_USERS: Resource = management("User", "users");
pub const RANCHER_ATTRIBUTES: Resource = management("UserAttribute", "userattributes");
pub const SETTINGS: Resource = management("Setting", "settings");

pub const AUTH_CONFIGS: Resource = management("AuthConfig", "authconfigs");
pub const GLOBAL_ROLES: Resource = management("GlobalRole", "globalroles");
pub const GLOBAL_BINDINGS: Resource = management("GlobalRoleBinding", "globalrolebindings");
pub const CLUSTER_BINDINGS: Resource =
    management("ClusterRoleTemplateBinding", "clusterroletemplatebindings");
pub const PROJECT_BINDINGS: Resource =
    management("ProjectRoleTemplateBinding", "projectroletemplatebindings");
pub const PROVISIONED_CLUSTERS: Resource =
    Resource { group: "provisioning.cattle.io", version: "v1", ..CLUSTERS };

const EXT_TOKEN_NAMESPACE: &str = "cattle-tokens";
const KIND_LABEL: &str = "cattle.io/kind";

const fn management(kind: &'static str, plural: &'static str) -> Resource {
    Resource { group: "management.cattle.io", version: "v3", kind, plural, is_optional: false }
}

/// Returns the Secrets that store `ext/` tokens. The tokens' own API hides their hashes.
pub fn ext_token_secrets(client: &Client) -> Api {
    Api::new(client, SECRETS, Some(EXT_TOKEN_NAMESPACE)).with_labels(&format!("{KIND_LABEL}=token"))
}

pub(super) fn is_ext_token(secret: &Object) -> bool {
    secret.label(KIND_LABEL) == Some("token")
}

/// Returns the fields of an object, unless the object is terminating.
pub(super) fn live_fields(object: &Object) -> Option<Value> {
    if object.is_terminating() { None } else { object.fields() }
}
