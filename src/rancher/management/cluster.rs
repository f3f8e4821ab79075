//! A cluster in Rancher: its id, and its ACE switch.

use crate::config::InvalidValue;

use std::{fmt, str::FromStr, sync::Arc};

use super::api::live_fields;
use crate::{k8s::Object, util::names::is_dns_label};

/// The name of a `Cluster` in Rancher, such as `c-m-abc123`.
#[derive(Clone, Debug, PartialEq)]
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

/// A `Cluster`'s ACE switch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Switch {
    pub on: bool,
}

impl Switch {
    pub fn decode(object: &Object) -> Option<Self> {
        Some(Self { on: live_fields(object)?["spec"]["localClusterAuthEndpoint"]["enabled"] == true })
    }
}
