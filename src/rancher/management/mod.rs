//! What is kept of the objects in Rancher's own cluster. One that is being deleted counts as gone.

mod api;
mod cluster;
mod setting;
#[cfg(test)]
mod tests;
mod token;
mod user;

pub use self::{
    api::{CLUSTERS, RANCHER_ATTRIBUTES, RANCHER_TOKENS, RANCHER_USERS, SETTINGS, ext_token_secrets},
    cluster::{ClusterId, Switch},
    setting::{HashLayout, SERVER_VERSION, Setting, USER_MAX_AGE},
    token::{Grant, PlainSecret, RancherToken, Scope, TokenKind, Unusable, Validity},
    user::{Attribute, RancherUser},
};
