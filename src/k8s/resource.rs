//! Where the objects live in the Kubernetes API.

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
};

use crate::config::Namespace;

pub const TOKENS: Resource = Resource::cattle("ClusterAuthToken", "clusterauthtokens");
pub const USER_ATTRIBUTES: Resource = Resource::cattle("ClusterUserAttribute", "clusteruserattributes");
pub const SECRETS: Resource = Resource { group: "", version: "v1", kind: "Secret", plural: "secrets" };
pub const CONFIG_MAPS: Resource =
    Resource { group: "", version: "v1", kind: "ConfigMap", plural: "configmaps" };

/// The ConfigMap that says how often a user's groups are due for a refresh.
pub const DEBOUNCE_NAME: &str = "auth-provider-refresh-debounce-seconds";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

impl Resource {
    const fn cattle(kind: &'static str, plural: &'static str) -> Self {
        Self { group: "cluster.cattle.io", version: "v3", kind, plural }
    }

    pub fn api_version(&self) -> String {
        match self.group {
            "" => self.version.to_owned(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The URL path of the collection.
    pub fn path(&self, namespace: &Namespace) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        format!("/{root}/{}/namespaces/{namespace}/{}", self.api_version(), self.plural)
    }

    pub fn api_resource(&self) -> ApiResource {
        ApiResource {
            group: self.group.into(),
            version: self.version.into(),
            api_version: self.api_version(),
            kind: self.kind.into(),
            plural: self.plural.into(),
        }
    }

    /// Untyped, because Rancher's schemas are open: any field can hold anything.
    pub fn api(&self, client: &Client, namespace: &Namespace) -> Api<DynamicObject> {
        Api::namespaced_with(client.clone(), namespace.as_str(), &self.api_resource())
    }
}
