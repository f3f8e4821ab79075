//! Rancher's people, and their roles.

use serde_json::{Value, json};

use super::rancher::{LAST_REFRESH, Rancher, apply, principals};
use crate::support::unique;

const GROUP: &str = "management.cattle.io";

impl Rancher {
    /// Adds the kinds that the directory is made from, with the provider `genericoidc` and the built-in global roles.
    pub fn with_roles(self) -> Self {
        for kind in ["AuthConfig", "GlobalRole", "GlobalRoleBinding"] {
            self.cluster.define(kind, GROUP, "Cluster");
        }
        for kind in ["ClusterRoleTemplateBinding", "ProjectRoleTemplateBinding"] {
            self.cluster.define(kind, GROUP, "Namespaced");
        }
        self.add("AuthConfig", "genericoidc", json!({"enabled": true, "accessMode": "unrestricted"}));
        for role in ["admin", "user"] {
            self.add("GlobalRole", role, json!({"builtin": true}));
        }
        self
    }

    /// A user who has logged in through `genericoidc` as `subject`.
    pub fn person(&self, subject: &str, groups: &[&str]) -> String {
        self.person_with(&format!("genericoidc_user://{subject}"), &format!("{subject}@example.com"), groups)
    }

    pub fn person_with(&self, principal: &str, login: &str, groups: &[&str]) -> String {
        let name = unique("u");
        self.add("User", &name, json!({"principalIds": [principal, format!("local://{name}")]}));
        let extras = json!({"genericoidc": {"principalid": [principal], "username": [login]}});
        let attribute = json!({"GroupPrincipals": principals(groups), "ExtraByProvider": extras, "LastRefresh": LAST_REFRESH});
        self.add("UserAttribute", &name, attribute);
        name
    }

    /// Gives a user or a group a role in this cluster, and returns the binding's path.
    pub fn cluster_member(&self, subject: &str) -> String {
        self.bind(
            "ClusterRoleTemplateBinding",
            &self.id,
            &unique("crtb"),
            subject,
            json!({"clusterName": self.id}),
        )
    }

    /// The same in a new project. As in Rancher, the bindings of all projects have the same name.
    pub fn project_member(&self, subject: &str) -> String {
        let project = unique("p");
        let fields = json!({"projectName": format!("{}:{project}", self.id)});
        self.bind("ProjectRoleTemplateBinding", &project, "creator-project-owner", subject, fields)
    }

    pub fn global_role(&self, role: &str, subject: &str) {
        self.add("GlobalRoleBinding", &unique("grb"), of(subject, json!({"globalRoleName": role})));
    }

    fn bind(&self, kind: &str, namespace: &str, name: &str, subject: &str, fields: Value) -> String {
        if !self.cluster.exists(&format!("/api/v1/namespaces/{namespace}")) {
            self.cluster.space_named(namespace);
        }
        let path = format!("/apis/{GROUP}/v3/namespaces/{namespace}/{}s/{name}", kind.to_lowercase());
        apply(&self.cluster, &path, &format!("{GROUP}/v3"), kind, of(subject, fields));
        path
    }
}

fn of(subject: &str, mut binding: Value) -> Value {
    binding[if subject.contains("://") { "groupPrincipalName" } else { "userName" }] = subject.into();
    binding
}
