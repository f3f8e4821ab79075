//! The labels and annotations that record who wrote an object.

use crate::apiserver::client::Object;

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// The value of [`MANAGED_BY`] on objects that `token create` made. `sync` never deletes such an object.
pub const TOKEN_CREATE: &str = "ace-proxy-cli";

/// The value of [`MANAGED_BY`] on objects that `sync` mirrors.
pub const SYNC: &str = "ace-proxy-sync";

/// The label with the cluster's id. It prevents a `sync` that was given the wrong id from deleting the
/// cluster's tokens.
pub const CLUSTER_LABEL: &str = "ace-proxy/cluster-id";

/// Returns whether Rancher's own mirror created the object. Rancher labels its tokens and users, but not its
/// Secrets.
pub fn is_from_rancher(object: &Object) -> bool {
    object.label("cattle.io/creator") == Some("norman")
}

/// Returns whether `token create` made the object.
pub fn is_from_token_create(object: &Object) -> bool {
    object.label(MANAGED_BY) == Some(TOKEN_CREATE)
}

/// The annotation with the user who created a local token or a lock, as the apiserver identified that user.
pub const CREATED_BY: &str = "ace-proxy/created-by";
