//! An `AceUser`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::k8s::{Definition, Object, Resource};

pub const PEOPLE: Resource = Resource::own("AceUser", "aceusers");

/// One of Rancher's users. The object has the user's name.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Person {
    pub enabled: bool,
    pub login_name: Box<str>,
    pub principals: Box<[Arc<str>]>,
    /// Those of their principals that another user has too.
    pub ambiguous: Box<[Arc<str>]>,
    pub groups: Box<[Arc<str>]>,
    /// They have a role in this cluster by name, and so need no group for that.
    pub member: bool,
    /// The providers whose list of allowed principals has one of theirs.
    pub allowed_by: Box<[Arc<str>]>,
    /// Their own name if it has a role in any cluster or project, or else their groups that do.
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

    /// Reads a person. `None` if the object is being deleted, or is damaged.
    pub fn decode(object: &Object) -> Option<Self> {
        object.live_spec()
    }

    pub fn login_name(&self) -> Option<&str> {
        Some(&*self.login_name).filter(|name| !name.is_empty())
    }
}
