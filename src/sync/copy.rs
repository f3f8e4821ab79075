//! The cached form of the downstream cluster's objects, and the writer that manages each.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    apiserver::client::Object,
    common::util::clock::parse_time,
    resources::rancher::{
        ALWAYS, CLUSTER_LABEL, ClusterId, MANAGED_BY, SYNC, TOKEN_CREATE, Validity,
        ace::{Debounce, Token, TokenSecret, User, UserFields},
        is_from_rancher,
    },
};

/// The annotation on a token that Rancher's mirror wrote, and that `sync` adopted but could not have written
/// itself.
pub const KEPT: &str = "ace-proxy/kept";
/// The value of the label `managed-by` on a registration.
pub const REGISTRATION: &str = "ace-proxy-fleet";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manager {
    /// `sync` manages the object for this cluster id.
    Sync,
    /// The object has no `managed-by` label, like the objects that Rancher's mirror writes.
    Nobody,
    TokenCreate,
    Other,
}

/// The metadata that every write depends on.
#[derive(Debug, PartialEq)]
pub struct Meta {
    pub version: Box<str>,
    pub owner: Manager,
    pub is_terminating: bool,
    /// Whether the object has the label of Rancher's mirror. It may have `sync`'s labels too.
    pub is_from_rancher: bool,
    /// The id that `sync` mirrored the object for, if that is a different cluster's id.
    pub other_cluster: Option<Box<str>>,
}

impl Meta {
    pub fn decode(object: &Object, id: &ClusterId) -> Self {
        let other_cluster = object
            .label(CLUSTER_LABEL)
            .filter(|label| object.label(MANAGED_BY) == Some(SYNC) && *label != id.as_str());
        let owner = match object.label(MANAGED_BY) {
            Some(SYNC) if other_cluster.is_none() => Manager::Sync,
            Some(TOKEN_CREATE) => Manager::TokenCreate,
            None if !object.has_owner() => Manager::Nobody,
            _ => Manager::Other,
        };
        Self {
            version: object.metadata.resource_version.as_str().into(),
            owner,
            is_terminating: object.is_terminating(),
            is_from_rancher: is_from_rancher(object),
            other_cluster: other_cluster.filter(|_| !object.is_terminating()).map(Into::into),
        }
    }

    /// Returns whether Rancher's mirror wrote the object and `sync` has not adopted it.
    pub fn is_only_ranchers(&self) -> bool {
        self.is_from_rancher && self.owner == Manager::Nobody
    }
}

/// A `ClusterAuthToken`.
#[derive(PartialEq)]
pub struct TokenCopy {
    pub meta: Meta,
    pub token: Arc<Token>,
    pub last_used: Option<Timestamp>,
    /// Whether the token has the annotation [`KEPT`].
    pub is_kept: bool,
}

impl TokenCopy {
    pub fn decode(object: &Object, id: &ClusterId) -> Option<Self> {
        Some(Self {
            meta: Meta::decode(object, id),
            token: Arc::new(Token::decode(object)?),
            last_used: Token::last_used(object),
            is_kept: object.annotation(KEPT) == Some("true"),
        })
    }

    /// Returns whether the token has the user, enabled flag and expiry of `validity`.
    pub fn agrees_with(&self, validity: &Validity) -> bool {
        let token = &self.token;
        token.defect.is_none()
            && token.user == validity.user
            && token.enabled == validity.enabled
            && token.expires_at == parse_time(&validity.expires_at)
    }
}

/// Any Secret in the namespace.
#[derive(PartialEq)]
pub struct SecretCopy {
    pub meta: Meta,
    pub secret: Arc<TokenSecret>,
    /// If the Secret is a registration, whether its installation has `--always`.
    pub registered_with_always: Option<bool>,
}

impl SecretCopy {
    pub fn decode(object: &Object, id: &ClusterId) -> Self {
        let is_registration = object.label(MANAGED_BY) == Some(REGISTRATION);
        Self {
            meta: Meta::decode(object, id),
            secret: Arc::new(TokenSecret::decode(object)),
            registered_with_always: is_registration.then(|| object.label(ALWAYS) == Some("true")),
        }
    }
}

/// A `ClusterUserAttribute`.
#[derive(PartialEq)]
pub struct UserCopy {
    pub meta: Meta,
    pub created: Option<Timestamp>,
    pub user: Arc<User>,
    /// The fields as JSON, which takes far less memory than parsed values.
    fields: Box<str>,
}

impl UserCopy {
    pub fn decode(object: &Object, id: &ClusterId) -> Self {
        Self {
            meta: Meta::decode(object, id),
            created: object.metadata.creation_timestamp,
            user: Arc::new(User::decode(object)),
            fields: serde_json::to_string(&object.fields().unwrap_or_else(UserFields::unreadable))
                .unwrap_or_default()
                .into(),
        }
    }

    pub fn fields_size(&self) -> usize {
        self.fields.len()
    }

    pub fn fields(&self) -> UserFields {
        serde_json::from_str(&self.fields).unwrap_or_default()
    }
}

/// The debounce ConfigMap.
#[derive(PartialEq)]
pub struct SettingCopy {
    pub meta: Meta,
    pub debounce: Debounce,
}

impl SettingCopy {
    pub fn decode(object: &Object, id: &ClusterId) -> Self {
        Self { meta: Meta::decode(object, id), debounce: Debounce::decode(object) }
    }
}

/// An object of the directory.
#[derive(PartialEq)]
pub struct DirectoryCopy<T> {
    pub meta: Meta,
    /// The decoded content, or `None` if the object is malformed or terminating.
    pub spec: Option<T>,
}
