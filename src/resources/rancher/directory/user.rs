//! The `AceUser` object, which is one user's entry in the directory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::apiserver::client::{Definition, Object, Resource};

pub const PEOPLE: Resource = Resource::own("AceUser", "aceusers");

/// One Rancher user's entry in the directory. The object is named after the user.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Person {
    pub enabled: bool,
    pub login_name: Box<str>,
    pub principals: Box<[Arc<str>]>,
    /// The user's principals that another user also has.
    pub ambiguous: Box<[Arc<str>]>,
    pub groups: Box<[Arc<str>]>,
    /// Whether the user has a role in this cluster by name, and not only through a group.
    pub member: bool,
    /// The providers that list one of the user's principals as allowed.
    pub allowed_by: Box<[Arc<str>]>,
    /// The user's name if it has a role in any cluster or project, and otherwise the user's groups that do.
    pub bound_as: Box<[Arc<str>]>,
}

impl Person {
    pub fn definition() -> Definition {
        let flag = |description| json!({"type": "boolean", "description": description});
        let names =
            |description| json!({"type": "array", "items": {"type": "string"}, "description": description});
        let fields = json!({
            "enabled": flag("Whether the user is active in Rancher."),
            "loginName": {"type": "string", "description": "The name by which their provider knows them."},
            "principals": names("The user's principals."),
            "ambiguous": names("Those of them that another user has too."),
            "groups": names("The user's groups, as of their last login or refresh."),
            "member": flag("Whether a binding for the user, and not for a group, lets them into this cluster."),
            "allowedBy": names("The auth providers that list one of their principals as allowed."),
            "boundAs": names("Their name if it has a role in any cluster or project, or else their groups that do."),
        });
        Definition {
            resource: PEOPLE,
            schema: Definition::spec_schema(fields),
            columns: vec![["Login", "string", ".spec.loginName"], ["Enabled", "boolean", ".spec.enabled"]],
        }
    }

    /// Decodes an entry. Returns `None` if the object is terminating or malformed.
    pub fn decode(object: &Object) -> Option<Self> {
        object.live_spec()
    }

    pub fn login_name(&self) -> Option<&str> {
        Some(&*self.login_name).filter(|name| !name.is_empty())
    }
}
