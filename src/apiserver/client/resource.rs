//! The group, version and names that identify a resource in the Kubernetes API.

use crate::common::refusal::API_GROUP;

pub const SECRETS: Resource = Resource::core("Secret", "secrets");
pub const CLUSTER_ROLE_BINDINGS: Resource = Resource {
    group: "rbac.authorization.k8s.io",
    version: "v1",
    kind: "ClusterRoleBinding",
    plural: "clusterrolebindings",
    is_optional: false,
};
pub const SERVICE_ACCOUNTS: Resource = Resource::core("ServiceAccount", "serviceaccounts");
pub const CONFIG_MAPS: Resource = Resource::core("ConfigMap", "configmaps");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// Whether a cluster may lack the CRD, in which case the cluster simply has no such objects.
    pub is_optional: bool,
}

impl Resource {
    const fn core(kind: &'static str, plural: &'static str) -> Self {
        Self { group: "", version: "v1", kind, plural, is_optional: false }
    }

    /// Returns a custom resource in ace-proxy's own API group.
    pub const fn own(kind: &'static str, plural: &'static str) -> Self {
        Self { group: API_GROUP, version: "v1", kind, plural, is_optional: true }
    }

    pub fn api_version(&self) -> String {
        match self.group {
            "" => self.version.to_owned(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// Returns the URL path of the collection.
    pub(super) fn path(&self, namespace: Option<&str>) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("/{root}/{}{scope}/{}", self.api_version(), self.plural)
    }
}
