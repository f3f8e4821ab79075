//! The collections that are read, on either side.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde_json::Value;

use super::clusters::ClusterId;
use crate::{
    config::Namespace,
    k8s::{CONFIG_MAPS, DEBOUNCE_NAME, Resource, SECRETS, TOKENS, USER_ATTRIBUTES},
    rancher::ace::parse_time,
};

const EXT_TOKENS_PATH: &str = "/api/v1/namespaces/cattle-tokens/secrets";
pub const EXT_TOKEN_LABEL: (&str, &str) = ("cattle.io/kind", "token");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Management,
    Downstream,
}

impl Side {
    pub fn label(self) -> &'static str {
        match self {
            Self::Management => "management",
            Self::Downstream => "downstream",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Collection {
    Clusters,
    Tokens,
    ExtTokens,
    Users,
    Attributes,
    Settings,
    TokenCopies,
    Secrets,
    UserCopies,
    ConfigMaps,
}

impl Collection {
    pub fn side(self) -> Side {
        match self {
            Self::TokenCopies | Self::Secrets | Self::UserCopies | Self::ConfigMaps => Side::Downstream,
            _ => Side::Management,
        }
    }

    /// One of ACE's two CRDs, which a cluster may well lack.
    pub fn is_ace(self) -> bool {
        matches!(self, Self::TokenCopies | Self::UserCopies)
    }

    pub fn resource(self) -> Resource {
        let management =
            |kind, plural| Resource { group: "management.cattle.io", version: "v3", kind, plural };
        match self {
            Self::Clusters => management("Cluster", "clusters"),
            Self::Tokens => management("Token", "tokens"),
            Self::Users => management("User", "users"),
            Self::Attributes => management("UserAttribute", "userattributes"),
            Self::Settings => management("Setting", "settings"),
            Self::ExtTokens | Self::Secrets => SECRETS,
            Self::TokenCopies => TOKENS,
            Self::UserCopies => USER_ATTRIBUTES,
            Self::ConfigMaps => CONFIG_MAPS,
        }
    }

    pub fn path(self, namespace: &Namespace) -> String {
        let resource = self.resource();
        match self.side() {
            Side::Downstream => resource.path(namespace),
            // The ext/ tokens' own API blanks their hashes.
            Side::Management if self == Self::ExtTokens => EXT_TOKENS_PATH.into(),
            Side::Management => format!("/apis/{}/{}", resource.api_version(), resource.plural),
        }
    }

    /// Asking for one name lets RBAC grant that name alone.
    pub fn field_selector(self, id: &ClusterId) -> Option<String> {
        match self {
            Self::Clusters => Some(format!("metadata.name={id}")),
            Self::Settings | Self::ConfigMaps => Some(format!("metadata.name={DEBOUNCE_NAME}")),
            _ => None,
        }
    }

    pub fn label_selector(self) -> Option<String> {
        let (label, value) = EXT_TOKEN_LABEL;
        (self == Self::ExtTokens).then(|| format!("{label}={value}"))
    }
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in the {} cluster", self.resource().plural, self.side().label())
    }
}

/// What is kept of an object. Any field can hold anything, so decoding never fails.
pub trait Record: PartialEq + Send + Sync + Sized + 'static {
    const COLLECTION: Collection;

    /// `None` if the object counts as absent for cluster `id`.
    fn decode(object: &Value, id: &ClusterId) -> Option<Self>;

    /// Whose token it is.
    fn user(&self) -> Option<&str> {
        None
    }
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str().and_then(parse_time)
}

pub fn version(object: &Value) -> Box<str> {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into()
}

pub fn is_being_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// One key of a Secret: empty if missing, `None` if it is not text.
pub fn secret_text(secret: &Value, key: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(secret["data"][key].as_str().unwrap_or_default()).ok()?).ok()
}
