//! The objects that determine who has access to a cluster: bindings, global roles and auth providers.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{api::live_fields, cluster::ClusterId};
use crate::{
    apiserver::client::{Object, field},
    common::util::names::{is_dns_label, is_dns_subdomain},
    resources::rancher::directory::{AccessMode, ProviderLogin},
};

/// The id of the cluster that Rancher itself runs in.
const LOCAL_CLUSTER: &str = "local";

/// A role binding of a user or a group.
#[derive(Debug, PartialEq)]
pub struct Binding {
    /// A user name or a group principal. [`is_group`] tells them apart.
    pub subject: Box<str>,
    /// The id of the cluster in which the binding grants a role or, for a global binding, the role's name.
    pub target: Box<str>,
}

/// Returns whether a binding's subject is a group. A user name never contains a colon.
pub fn is_group(subject: &str) -> bool {
    subject.contains(':')
}

impl Binding {
    /// Decodes a `ClusterRoleTemplateBinding`. Such a binding takes effect only in its cluster's own
    /// namespace.
    pub fn of_cluster(object: &Object) -> Option<Self> {
        let fields = live_fields(object)?;
        Self::new(&fields, fields["clusterName"].as_str().filter(|id| *id == object.metadata.namespace)?)
    }

    /// Decodes a `ProjectRoleTemplateBinding`.
    pub fn of_project(object: &Object) -> Option<Self> {
        let fields = live_fields(object)?;
        let (id, _project) = fields["projectName"].as_str()?.split_once(':')?;
        Self::new(&fields, Some(id).filter(|id| is_dns_label(id))?)
    }

    /// Decodes a `GlobalRoleBinding`.
    pub fn of_global_role(object: &Object) -> Option<Self> {
        let fields = live_fields(object)?;
        Self::new(&fields, fields["globalRoleName"].as_str()?)
    }

    fn new(fields: &Value, target: &str) -> Option<Self> {
        let user = fields["userName"].as_str().filter(|name| is_dns_subdomain(name));
        let group = fields["groupPrincipalName"].as_str().filter(|name| is_group(name));
        Some(Self { subject: user.or(group)?.into(), target: target.into() })
    }
}

/// A `GlobalRole` that grants access to clusters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GlobalRole {
    Administrator,
    /// The role has `inheritedClusterRoles`, which apply in every cluster except Rancher's own.
    Inherited,
}

impl GlobalRole {
    /// Decodes a role. Returns `None` if the role grants no access to any cluster.
    pub fn decode(object: &Object) -> Option<Self> {
        let fields = live_fields(object)?;
        let has_rule_for_all = |keys: &[&str]| {
            let is_wild = |list: &Value| list.as_array().is_some_and(|list| list.contains(&"*".into()));
            let mut rules = fields["rules"].as_array().into_iter().flatten();
            rules.any(|rule| keys.iter().all(|key| is_wild(&rule[key])))
        };
        let is_builtin_admin = fields["builtin"] == true && object.name() == "admin";
        let may_do_anything = has_rule_for_all(&["apiGroups", "resources", "verbs"])
            && has_rule_for_all(&["nonResourceURLs", "verbs"]);
        if is_builtin_admin || may_do_anything {
            return Some(Self::Administrator);
        }
        (!field::<Vec<String>>(&fields["inheritedClusterRoles"])?.is_empty()).then_some(Self::Inherited)
    }

    pub fn reaches(self, id: &ClusterId) -> bool {
        self == Self::Administrator || id.as_str() != LOCAL_CLUSTER
    }
}

/// An `AuthConfig` that is enabled.
#[derive(Debug, Default, PartialEq)]
pub struct AuthProvider {
    pub access_mode: AccessMode,
    /// The user and group principals that are allowed to log in.
    pub allowed: BTreeSet<Box<str>>,
    pub login: ProviderLogin,
}

impl AuthProvider {
    /// Decodes a provider, unless it is disabled. A provider with malformed rules lets nobody log in, but its
    /// tokens still work.
    pub fn decode(object: &Object) -> Option<Self> {
        let fields = live_fields(object).filter(|fields| fields["enabled"] == true)?;
        Some(Self::with_rules(&fields).unwrap_or_default())
    }

    fn with_rules(fields: &Value) -> Option<Self> {
        let access_mode = match field::<String>(&fields["accessMode"])?.as_str() {
            "" | "unrestricted" => AccessMode::Unrestricted,
            "restricted" => AccessMode::Restricted,
            "required" => AccessMode::Required,
            _ => return None,
        };
        let text = |key: &str| field::<String>(&fields[key]);
        let login = ProviderLogin {
            acr_value: text("acrValue")?,
            groups_claim: text("groupsClaim")?,
            has_user_login_filter: !text("userLoginFilter")?.is_empty(),
            has_group_filter: !text("groupMembershipFilter")?.is_empty(),
        };
        Some(Self { access_mode, allowed: field(&fields["allowedPrincipalIds"])?, login })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::common::util::testing::{any_json, seeded};

    #[test]
    fn only_the_three_kinds_of_global_role_reach_a_cluster() {
        let resources = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
        let urls = json!({"nonResourceURLs": ["*"], "verbs": ["*"]});
        let reading = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get"]});
        for (name, fields, expected) in [
            ("admin", json!({"builtin": true}), Some(GlobalRole::Administrator)),
            ("admin", json!({}), None),
            ("user", json!({"builtin": true, "inheritedClusterRoles": []}), None),
            ("own", json!({"rules": [resources, urls]}), Some(GlobalRole::Administrator)),
            ("own", json!({"rules": [resources]}), None),
            ("own", json!({"rules": [reading, urls]}), None),
            ("own", json!({"inheritedClusterRoles": ["cluster-member"]}), Some(GlobalRole::Inherited)),
        ] {
            assert_eq!(GlobalRole::decode(&Object::named(name, fields.clone())), expected, "{name} {fields}");
        }
        assert!(!GlobalRole::Inherited.reaches(&"local".parse().unwrap()));
    }

    #[test]
    fn a_binding_cannot_name_another_cluster_or_pass_a_user_off_as_a_group() {
        let decode = |namespace: &str, mut fields: Value| {
            fields["metadata"]["namespace"] = namespace.into();
            fields["clusterName"] = "c-1".into();
            Binding::of_cluster(&Object::named("b", fields)).map(|binding| binding.subject)
        };
        assert_eq!(decode("c-1", json!({"userName": "u-1"})).as_deref(), Some("u-1"));
        assert_eq!(decode("c-2", json!({"userName": "u-1"})), None);
        assert_eq!(decode("c-1", json!({"groupPrincipalName": "u-1"})), None);
        assert_eq!(decode("c-1", json!({"userName": "oidc_group://ops"})), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_odd_access_mode_opens_nothing(mode in any_json()) {
            let provider = AuthProvider::decode(&Object::named("p", json!({"enabled": true, "accessMode": mode}))).unwrap();
            let admits_nobody = provider.access_mode == AccessMode::Required && provider.allowed.is_empty();
            prop_assert_eq!(!admits_nobody, mode.is_null() || mode == "");
        }
    }
}
