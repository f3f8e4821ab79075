//! A cluster in Rancher: its id, its ACE settings, and the location of its credential.

use std::{fmt, str::FromStr, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::api::live_fields;
use crate::{
    apiserver::client::Object,
    common::{
        config::InvalidValue,
        util::{names::is_dns_label, text::clipped},
    },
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

/// The annotations that give the address and the CA of a `Cluster` that has no ACE settings.
pub const FQDN_ANNOTATION: &str = "ace-proxy/fqdn";
pub const CA_ANNOTATION: &str = "ace-proxy/ca";
/// The annotation that gives the OAuth client with which people sign in to a `Cluster`.
pub const CLIENT_ID_ANNOTATION: &str = "ace-proxy/oidc-client-id";
/// The limit for each text that a cluster's owner chooses.
const MAX_TEXT_BYTES: usize = 32 << 10;

/// A `Cluster`'s ACE settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Switch {
    pub on: bool,
    /// Whether the cluster is marked with [`ALWAYS`].
    pub is_overridden: bool,
    pub advertised: Arc<Advertised>,
}

impl Switch {
    pub fn decode(object: &Object) -> Option<Self> {
        let spec = live_fields(object)?["spec"].take();
        Some(Self {
            on: spec["localClusterAuthEndpoint"]["enabled"] == true,
            advertised: Arc::new(Advertised::decode(object, &spec)),
            is_overridden: [object.label(ALWAYS), object.annotation(ALWAYS)].contains(&Some("true")),
        })
    }
}

/// A cluster's display name, and the address and CA that its users are given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Advertised {
    pub display_name: String,
    /// The host name, possibly with a port. It is empty if the kubeconfigs name the nodes.
    pub fqdn: String,
    /// The CA certificates as PEM, or an empty string for a public CA.
    pub ca_certs: String,
    /// The value of [`CLIENT_ID_ANNOTATION`], or an empty string.
    pub client_id: String,
}

impl Advertised {
    fn decode(object: &Object, spec: &Value) -> Self {
        let text = |text: Option<&str>| clipped(text.unwrap_or_default().trim(), MAX_TEXT_BYTES).to_owned();
        let setting = |field: &str, annotation| {
            let in_spec = text(spec["localClusterAuthEndpoint"][field].as_str());
            if in_spec.is_empty() { text(object.annotation(annotation)) } else { in_spec }
        };
        Self {
            display_name: text(spec["displayName"].as_str()),
            fqdn: setting("fqdn", FQDN_ANNOTATION),
            ca_certs: setting("caCerts", CA_ANNOTATION),
            client_id: text(object.annotation(CLIENT_ID_ANNOTATION)),
        }
    }
}

/// A `Cluster` of `provisioning.cattle.io`, which names the Secret with Rancher's credential for the cluster.
#[derive(Debug, PartialEq)]
pub struct Provisioned {
    pub id: Box<str>,
    pub created: Option<Timestamp>,
    pub name: Box<str>,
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
            name: object.name().into(),
            namespace: object.metadata.namespace.as_str().into(),
            secret: name("clientSecretName")?,
        })
    }
}
