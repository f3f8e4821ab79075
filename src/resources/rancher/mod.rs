//! Rancher's data model: ACE's objects in a downstream cluster, Rancher's objects in the management cluster,
//! the user directory, and the formats of tokens and hashes.

pub mod ace;
mod bearer;
pub mod directory;
mod hash;
mod labels;
mod management;
mod messages;
mod version;

pub use self::{
    bearer::{Bearer, TokenName, object_name},
    hash::Hash,
    labels::{
        CLUSTER_LABEL, CREATED_BY, MANAGED_BY, SYNC, TOKEN_CREATE, is_from_rancher, is_from_token_create,
    },
    management::{
        ALWAYS, AUTH_CONFIGS, Advertised, Attribute, AuthProvider, Binding, CA_ANNOTATION,
        CLIENT_ID_ANNOTATION, CLUSTER_BINDINGS, CLUSTERS, ClusterId, FQDN_ANNOTATION, GLOBAL_BINDINGS,
        GLOBAL_ROLES, GlobalRole, Grant, PROJECT_BINDINGS, PROVISIONED_CLUSTERS, PlainSecret, Provisioned,
        RANCHER_ATTRIBUTES, RANCHER_TOKENS, RANCHER_USERS, RancherToken, RancherUser, SERVER_VERSION,
        SETTINGS, Scope, Setting, Switch, TokenKind, USER_MAX_AGE, Unusable, Validity, ext_token_secrets,
        is_group,
    },
    messages::{CLEAR_PLUGIN_CACHE, GET_SCOPED_TOKEN, describe_user, missing_user},
    version::{HashLayout, RancherVersion},
};
