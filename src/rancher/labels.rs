//! The labels that say who wrote an object.

use crate::k8s::Object;

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// That label's value on what `token create` made. `sync` deletes nothing that bears it.
pub const TOKEN_CREATE: &str = "ace-proxy-cli";

/// That label's value on what `sync` mirrors.
pub const SYNC: &str = "ace-proxy-sync";

/// The label that keeps a `sync` that was given the wrong cluster id from deleting the right one's tokens.
pub const CLUSTER_LABEL: &str = "ace-proxy/cluster-id";

/// Whether Rancher's own mirror created the object. It labels its tokens and users, but not its Secrets.
pub fn is_from_rancher(object: &Object) -> bool {
    object.label("cattle.io/creator") == Some("norman")
}

/// Whether `token create` made the object.
pub fn is_from_token_create(object: &Object) -> bool {
    object.label(MANAGED_BY) == Some(TOKEN_CREATE)
}

/// The annotation that names whoever made a local token or a lock, as the apiserver knew them.
pub const CREATED_BY: &str = "ace-proxy/created-by";
