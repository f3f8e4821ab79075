//! The `AceAccess` object, which holds the rules that apply to the whole directory.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{login::LoginSettings, principal::LOCAL_PROVIDER};
use crate::apiserver::client::{Definition, Object, Resource};

pub const ACCESS: Resource = Resource::own("AceAccess", "aceaccesses");
pub const ACCESS_NAME: &str = "rancher";

// These are annotations because an installed CRD is never changed, and the apiserver drops the fields that it lacks.
const LOGIN_SETTINGS: &str = "ace-proxy/login-settings";
const SYNCED_AT: &str = "ace-proxy/synced-at";

/// How long a directory is trusted after `sync` last confirmed it.
const LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);

/// The rules that apply to every user in the directory.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    /// The groups that have a role in this cluster.
    pub groups: BTreeSet<Box<str>>,
    /// The auth providers that are enabled.
    pub providers: BTreeMap<Box<str>, ProviderAccess>,
    #[serde(skip)]
    pub login: LoginSettings,
    /// When `sync` last confirmed that the whole directory matches Rancher.
    #[serde(skip)]
    pub synced_at: Option<Timestamp>,
}

/// The rules for who may log in through one auth provider.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderAccess {
    pub access_mode: AccessMode,
    /// The groups whose members the access mode admits.
    pub allowed_groups: BTreeSet<Box<str>>,
}

/// An `AuthConfig`'s `accessMode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AccessMode {
    Unrestricted,
    /// Users who are listed may log in, and so may users with a role in any cluster or project.
    Restricted,
    /// Only users who are listed may log in.
    #[default]
    Required,
}

impl Access {
    pub fn definition() -> Definition {
        let groups = json!({"type": "array", "items": {"type": "string"}});
        let provider = json!({
            "type": "object",
            "properties": {
                "accessMode": {"type": "string", "enum": ["unrestricted", "restricted", "required"]},
                "allowedGroups": groups,
            },
        });
        let fields =
            json!({"groups": groups, "providers": {"type": "object", "additionalProperties": provider}});
        Definition { resource: ACCESS, schema: Definition::spec_schema(fields), columns: Vec::new() }
    }

    /// Returns whether the provider is enabled. Rancher's local provider always is.
    pub fn has_provider(&self, name: &str) -> bool {
        name == LOCAL_PROVIDER || self.providers.contains_key(name)
    }

    /// Decodes the rules. Returns `None` if the object is terminating or malformed.
    pub fn decode(object: &Object) -> Option<Self> {
        let login = object.annotation(LOGIN_SETTINGS).map(serde_json::from_str).transpose().ok()?;
        let synced_at = object.annotation(SYNCED_AT).map(str::parse).transpose().ok()?;
        Some(Self { login: login.unwrap_or_default(), synced_at, ..object.live_spec()? })
    }

    /// Returns the object's fields, as they are stored.
    pub fn encode(&self) -> Value {
        let mut fields = self.synced_at.map_or(json!({}), Self::mark);
        fields["metadata"]["annotations"][LOGIN_SETTINGS] = json!(self.login).to_string().into();
        fields["spec"] = json!(self);
        fields
    }

    /// Returns the merge patch that sets [`Self::synced_at`].
    pub fn mark(synced_at: Timestamp) -> Value {
        json!({"metadata": {"annotations": {SYNCED_AT: format!("{synced_at:.0}")}}})
    }

    /// Returns when the directory expires. A directory without a `synced_at` annotation never expires.
    pub fn expires_at(&self) -> Timestamp {
        self.synced_at.and_then(|mark| mark.checked_add(LIFETIME).ok()).unwrap_or(Timestamp::MAX)
    }
}
