//! The empty Secret with which each installation of `sync` records that it serves a cluster.
//!
//! Mirrored objects have the same labels whichever installation wrote them. An installation that stops serving a
//! cluster therefore removes them only if no other installation that is registered there would still serve it. A
//! registration stays while its installation is down, so a restart never costs an installation its tokens.

use std::{fmt, str::FromStr};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use super::{
    cluster_state::ClusterState,
    collection::Collection::Secrets,
    copy::{REGISTRATION, SecretCopy},
    step::Step,
    view::Downstream,
};
use crate::{
    common::{config::InvalidValue, util::names::is_dns_label},
    resources::rancher::{ALWAYS, CLUSTER_LABEL, ClusterId, MANAGED_BY},
};

const PREFIX: &str = "ace-proxy-sync.";

/// The name of one deployment of `sync`, which all of its replicas share.
#[derive(Clone)]
pub struct InstallationName(String);

impl InstallationName {
    /// Returns the default name for `sync --all` with this `selector`.
    pub fn of_fleet(selector: Option<&str>) -> Self {
        let hashed = |selector: &str| hex::encode(&digest(&SHA256, selector.as_bytes()).as_ref()[..6]);
        Self(selector.map_or("all".into(), |selector| format!("selector-{}", hashed(selector))))
    }

    /// Returns the default name for `sync --cluster-id`.
    pub fn of_single_cluster() -> Self {
        Self("single".into())
    }

    /// Returns the name with which `doctor --probe` labels its tokens.
    pub fn of_doctor() -> Self {
        Self("doctor".into())
    }
}

impl FromStr for InstallationName {
    type Err = InvalidValue;

    fn from_str(name: &str) -> Result<Self, InvalidValue> {
        let invalid =
            || InvalidValue::new(name, "a name", "use at most 63 lower-case letters, digits and '-'");
        is_dns_label(name).then(|| Self(name.into())).ok_or_else(invalid)
    }
}

impl fmt::Display for InstallationName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One installation's registration in one cluster.
pub struct Registration {
    /// The name of the Secret.
    pub name: String,
    suffix: String,
    always: bool,
}

impl Registration {
    pub fn new(installation: &InstallationName, id: &ClusterId, always: bool) -> Self {
        Self { name: format!("{PREFIX}{installation}.{id}"), suffix: format!(".{id}"), always }
    }

    /// Returns whether the Secret with this name is any installation's registration.
    pub fn is_secret(name: &str) -> bool {
        name.starts_with(PREFIX)
    }

    /// Returns the write that makes the `stored` Secret agree with whether the cluster `is_served`, if one is needed.
    pub fn step(&self, stored: Option<&SecretCopy>, is_served: bool) -> Option<Step> {
        if !is_served {
            return Step::delete_leftover(Secrets, &self.name, &stored?.meta);
        }
        if stored.is_some_and(|stored| stored.registered_with_always == Some(self.always)) {
            return None;
        }
        let labels =
            json!({MANAGED_BY: REGISTRATION, ALWAYS: self.always.then_some("true"), CLUSTER_LABEL: null});
        Some(Step::label(Secrets, &self.name, stored.map(|stored| &stored.meta), labels))
    }

    /// Returns a message that names another installation, if that one still serves a cluster in this `state`.
    ///
    /// Every installation sees the same ACE switch, so in a cluster that is off or gone only an installation with
    /// `--always` keeps serving. A selector is specific to one installation.
    pub fn other_installation(&self, downstream: &Downstream, state: ClusterState) -> Option<String> {
        let keeps_serving =
            |always| state == ClusterState::Unselected || always && state != ClusterState::Served;
        let (name, _) = downstream.secrets.iter().find(|(name, secret)| {
            secret.registered_with_always.is_some_and(keeps_serving)
                && name.ends_with(&self.suffix)
                && *name != self.name
        })?;
        Some(format!(
            "another sync is registered in this cluster, so the mirrored tokens are kept; \
             if that sync has been uninstalled, delete the Secret {name} and the tokens"
        ))
    }
}
