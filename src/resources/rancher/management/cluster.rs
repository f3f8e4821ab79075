//! A cluster in Rancher: its id, its ACE settings, and the location of its credential.

use std::{fmt, str::FromStr, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::api::live_fields;
use crate::{
    apiserver::client::Object,
    common::{config::InvalidValue, util::names::is_dns_label},
};

/// The name of a `Cluster` in Rancher, such as `c-m-abc123`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterId(Arc<str>);

impl ClusterId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ClusterId {
    type Err = InvalidValue;

    fn from_str(id: &str) -> Result<Self, InvalidValue> {
        is_dns_label(id).then(|| Self(id.into())).ok_or_else(|| {
            InvalidValue::new(
                id,
                "a cluster id, such as c-m-abc123",
                "see `kubectl get clusters.management.cattle.io`",
            )
        })
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The label or annotation on a `Cluster` that has the effect of `sync --always`.
pub const ALWAYS: &str = "ace-proxy/always";

/// A `Cluster`'s ACE switch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Switch {
    pub on: bool,
    /// Whether the cluster is marked with [`ALWAYS`].
    pub is_overridden: bool,
}

impl Switch {
    pub fn decode(object: &Object) -> Option<Self> {
        Some(Self {
            on: live_fields(object)?["spec"]["localClusterAuthEndpoint"]["enabled"] == true,
            is_overridden: [object.label(ALWAYS), object.annotation(ALWAYS)].contains(&Some("true")),
        })
    }
}

/// A cluster's display name, and the address and CA that Rancher writes into the cluster's kubeconfigs.
#[derive(Clone, Default)]
pub struct Advertised {
    pub display_name: String,
    /// The host name, possibly with a port. It is empty if the kubeconfigs name the nodes.
    pub fqdn: String,
    /// The CA certificates as PEM, or an empty string for a public CA.
    pub ca_certs: String,
}

impl Advertised {
    pub fn decode(object: &Object) -> Option<Self> {
        let spec = live_fields(object)?["spec"].take();
        let text = |value: &Value| value.as_str().unwrap_or_default().trim().to_owned();
        let endpoint = &spec["localClusterAuthEndpoint"];
        Some(Self {
            display_name: text(&spec["displayName"]),
            fqdn: text(&endpoint["fqdn"]),
            ca_certs: text(&endpoint["caCerts"]),
        })
    }
}

/// A `Cluster` of `provisioning.cattle.io`, which names the Secret with Rancher's credential for the cluster.
#[derive(Debug, PartialEq)]
pub struct Provisioned {
    pub id: Box<str>,
    pub created: Option<Timestamp>,
    pub namespace: Box<str>,
    pub secret: Box<str>,
}

impl Provisioned {
    /// Decodes the object even if it is terminating, because the cluster then still needs to be cleaned up.
    pub fn decode(object: &Object) -> Option<Self> {
        let status = object.fields::<Value>()?["status"].take();
        let name = |key| status[key].as_str().filter(|name| !name.is_empty()).map(Box::from);
        Some(Self {
            id: name("clusterName")?,
            created: object.metadata.creation_timestamp,
            namespace: object.metadata.namespace.as_str().into(),
            secret: name("clientSecretName")?,
        })
    }
}
