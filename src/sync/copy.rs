//! What is kept of the downstream cluster's objects, and who they belong to.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    k8s::Object,
    rancher::{
        CLUSTER_LABEL, ClusterId, MANAGED_BY, SYNC, TOKEN_CREATE, Validity,
        ace::{Debounce, Token, TokenSecret, User, UserFields},
        is_from_rancher,
    },
    util::clock::parse_time,
};

/// An annotation on a token that Rancher's mirror wrote, and that `sync` adopted but could not have written.
pub const KEPT: &str = "ace-proxy/kept";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    /// `sync`, for this cluster id.
    Sync,
    /// It has no label, as Rancher's own objects have none.
    Nobody,
    TokenCreate,
    Other,
}

/// What every write depends on.
#[derive(Debug, PartialEq)]
pub struct Meta {
    pub version: Box<str>,
    pub owner: Owner,
    pub is_terminating: bool,
    /// It bears the label of Rancher's mirror, and perhaps ours too.
    pub is_from_rancher: bool,
    /// The id that `sync` mirrored it for, if that is not ours.
    pub other_cluster: Option<Box<str>>,
}

impl Meta {
    pub fn decode(object: &Object, id: &ClusterId) -> Self {
        let other_cluster = object
            .label(CLUSTER_LABEL)
            .filter(|label| object.label(MANAGED_BY) == Some(SYNC) && *label != id.as_str());
        let owner = match object.label(MANAGED_BY) {
            Some(SYNC) if other_cluster.is_none() => Owner::Sync,
            Some(TOKEN_CREATE) => Owner::TokenCreate,
            None if !object.has_owner() => Owner::Nobody,
            _ => Owner::Other,
        };
        Self {
            version: object.metadata.resource_version.as_str().into(),
            owner,
            is_terminating: object.is_terminating(),
            is_from_rancher: is_from_rancher(object),
            other_cluster: other_cluster.filter(|_| !object.is_terminating()).map(Into::into),
        }
    }

    /// Whether Rancher's mirror wrote it, and `sync` has not adopted it.
    pub fn is_only_ranchers(&self) -> bool {
        self.is_from_rancher && self.owner == Owner::Nobody
    }
}

/// A `ClusterAuthToken`.
#[derive(PartialEq)]
pub struct TokenCopy {
    pub meta: Meta,
    pub token: Arc<Token>,
    pub last_used: Option<Timestamp>,
    /// It bears [`KEPT`].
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

    /// Whether it says what `validity` says.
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
}

impl SecretCopy {
    pub fn decode(object: &Object, id: &ClusterId) -> Self {
        Self { meta: Meta::decode(object, id), secret: Arc::new(TokenSecret::decode(object)) }
    }
}

/// A `ClusterUserAttribute`.
#[derive(PartialEq)]
pub struct UserCopy {
    pub meta: Meta,
    pub created: Option<Timestamp>,
    pub user: Arc<User>,
    /// As JSON, which takes far less room than parsed values.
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
    /// `None` if it is damaged, or being deleted.
    pub spec: Option<T>,
}
