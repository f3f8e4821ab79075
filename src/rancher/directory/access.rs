//! The one `AceAccess`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::principal::LOCAL_PROVIDER;
use crate::k8s::{Definition, Object, Resource};

pub const ACCESS: Resource = Resource::own("AceAccess", "aceaccesses");
pub const ACCESS_NAME: &str = "rancher";

/// The rules that hold for everybody in the directory.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    /// The groups that have a role in this cluster.
    pub groups: BTreeSet<Box<str>>,
    /// The auth providers that are enabled.
    pub providers: BTreeMap<Box<str>, ProviderAccess>,
}

/// Whom one auth provider lets log in.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderAccess {
    pub access_mode: AccessMode,
    /// The groups whose members pass that mode.
    pub allowed_groups: BTreeSet<Box<str>>,
}

/// An `AuthConfig`'s `accessMode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AccessMode {
    Unrestricted,
    /// Those who are listed, and those with a role in any cluster or project.
    Restricted,
    /// Only those who are listed.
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

    /// Whether anybody can log in through the provider. Rancher's own is always on.
    pub fn has_provider(&self, name: &str) -> bool {
        name == LOCAL_PROVIDER || self.providers.contains_key(name)
    }

    /// Reads the rules. `None` if the object is being deleted, or is damaged.
    pub fn decode(object: &Object) -> Option<Self> {
        object.live_spec()
    }
}
