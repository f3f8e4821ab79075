//! The objects in Rancher's management cluster, reduced to the fields that ace-proxy needs. A terminating
//! object counts as deleted.

mod api;
mod cluster;
mod roles;
mod setting;
#[cfg(test)]
mod tests;
mod token;
mod user;

pub use self::{
    api::{
        AUTH_CONFIGS, CLUSTER_BINDINGS, CLUSTERS, GLOBAL_BINDINGS, GLOBAL_ROLES, PROJECT_BINDINGS,
        PROVISIONED_CLUSTERS, RANCHER_ATTRIBUTES, RANCHER_TOKENS, RANCHER_USERS, SETTINGS, ext_token_secrets,
    },
    cluster::{
        ALWAYS, Advertised, CA_ANNOTATION, CLIENT_ID_ANNOTATION, ClusterId, FQDN_ANNOTATION, Provisioned,
        Switch,
    },
    roles::{AuthProvider, Binding, GlobalRole, is_group},
    setting::{SERVER_VERSION, Setting, USER_MAX_AGE},
    token::{Grant, PlainSecret, RancherToken, Scope, TokenKind, Unusable, Validity},
    user::{Attribute, RancherUser},
};
