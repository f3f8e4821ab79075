//! The labels that say who wrote an object.

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// That label's value on what `token create` made. `sync` deletes nothing that bears it.
pub const TOKEN_CREATE: &str = "ace-proxy-cli";
