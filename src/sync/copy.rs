//! What is kept of the downstream cluster's objects, and who they belong to.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    clusters::ClusterId,
    collection::{Collection, Record, is_being_deleted, secret_text, time, version},
    source::{Extras, Profile},
};
use crate::rancher::{Hash, MANAGED_BY, TOKEN_CREATE, ace::field};

pub const SYNC: &str = "ace-proxy-sync";
/// Keeps a `sync` that was given the wrong cluster id from deleting the right one's tokens.
pub const CLUSTER_LABEL: &str = "ace-proxy/cluster-id";
/// An annotation on a token that Rancher's mirror wrote, and that `sync` adopted but could not have written.
pub const KEPT: &str = "ace-proxy/kept";

pub fn labels(id: &ClusterId) -> Value {
    json!({MANAGED_BY: SYNC, CLUSTER_LABEL: id.as_str()})
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    /// `sync`, for this cluster id.
    Sync,
    /// It has no label, as Rancher's own objects have none.
    Nobody,
    TokenCreate,
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Meta {
    pub version: Box<str>,
    pub owner: Owner,
    pub is_being_deleted: bool,
}

impl Meta {
    fn decode(object: &Value, id: &ClusterId) -> Self {
        let labels = &object["metadata"]["labels"];
        let owner = match labels[MANAGED_BY].as_str() {
            Some(SYNC) if labels[CLUSTER_LABEL].as_str().is_none_or(|label| label == id.as_str()) => {
                Owner::Sync
            }
            Some(TOKEN_CREATE) => Owner::TokenCreate,
            None if object["metadata"]["ownerReferences"].is_null() => Owner::Nobody,
            _ => Owner::Other,
        };
        Self { version: version(object), owner, is_being_deleted: is_being_deleted(object) }
    }
}

/// A `ClusterAuthToken`. A field of the wrong type is `None`, and so differs from any right value.
#[derive(PartialEq)]
pub struct TokenCopy {
    pub meta: Meta,
    pub user: Box<str>,
    pub enabled: Option<bool>,
    pub expires_at: Option<Box<str>>,
    /// The older layout. Unless it is empty, it wins over the Secret.
    pub inline_hash: Option<Box<str>>,
    pub last_used: Option<Timestamp>,
    /// It bears [`KEPT`].
    pub is_kept: bool,
}

impl Record for TokenCopy {
    const COLLECTION: Collection = Collection::TokenCopies;

    fn decode(object: &Value, id: &ClusterId) -> Option<Self> {
        Some(Self {
            meta: Meta::decode(object, id),
            user: field(&object["userName"]).unwrap_or_default(),
            enabled: field(&object["enabled"]),
            expires_at: field(&object["expiresAt"]),
            inline_hash: field(&object["hash"]),
            last_used: time(&object["lastUsedAt"]),
            is_kept: object["metadata"]["annotations"][KEPT] == "true",
        })
    }

    fn user(&self) -> Option<&str> {
        Some(&self.user)
    }
}

/// Any Secret in the namespace. Of its contents, only a Rancher hash is kept.
#[derive(PartialEq)]
pub struct SecretCopy {
    pub meta: Meta,
    pub hash: Option<Box<str>>,
    /// Opaque, with the one key `hash`.
    pub has_ranchers_shape: bool,
}

impl Record for SecretCopy {
    const COLLECTION: Collection = Collection::Secrets;

    fn decode(object: &Value, id: &ClusterId) -> Option<Self> {
        let only_hash = object["data"].as_object().is_some_and(|data| data.keys().eq(["hash"]));
        Some(Self {
            meta: Meta::decode(object, id),
            hash: secret_text(object, "hash").filter(|hash| hash.parse::<Hash>().is_ok()).map(Box::from),
            has_ranchers_shape: only_hash && object["type"] == "Opaque",
        })
    }
}

/// A `ClusterUserAttribute`.
#[derive(PartialEq)]
pub struct UserCopy {
    pub meta: Meta,
    pub created: Option<Timestamp>,
    pub enabled: Option<bool>,
    /// `None` if a field is of the wrong type.
    pub profile: Option<Profile>,
    /// As it is stored, because a merge patch has to name each key that it removes.
    pub stored_extras: Value,
}

impl Record for UserCopy {
    const COLLECTION: Collection = Collection::UserCopies;

    fn decode(object: &Value, id: &ClusterId) -> Option<Self> {
        let profile = || {
            Some(Profile {
                groups: field(&object["groups"])?,
                extras: Extras::decode(&object["extraByProvider"])?,
                last_refresh: field(&object["lastRefresh"])?,
                needs_refresh: field(&object["needsRefresh"])?,
            })
        };
        Some(Self {
            meta: Meta::decode(object, id),
            created: time(&object["metadata"]["creationTimestamp"]),
            enabled: field(&object["enabled"]),
            profile: profile(),
            stored_extras: object["extraByProvider"].clone(),
        })
    }
}

/// The debounce ConfigMap.
#[derive(PartialEq)]
pub struct SettingCopy {
    pub meta: Meta,
    pub value: String,
}

impl Record for SettingCopy {
    const COLLECTION: Collection = Collection::ConfigMaps;

    fn decode(object: &Value, id: &ClusterId) -> Option<Self> {
        Some(Self {
            meta: Meta::decode(object, id),
            value: field(&object["data"]["value"]).unwrap_or_default(),
        })
    }
}
