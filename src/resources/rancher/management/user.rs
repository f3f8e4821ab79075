//! Rancher's `User` and `UserAttribute` objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::api::live_fields;
use crate::{
    apiserver::client::{Object, field},
    resources::rancher::ace::{Extras, Profile},
};

/// A `User`.
#[derive(Debug, PartialEq, Hash)]
pub struct RancherUser {
    pub enabled: bool,
    /// The user's principals, sorted and without duplicates.
    pub principals: Box<[Arc<str>]>,
    /// The login name of a local Rancher user, or an empty string for any other user.
    pub username: Box<str>,
}

impl RancherUser {
    pub fn decode(object: &Object) -> Option<Self> {
        let fields = live_fields(object)?;
        let principals: BTreeSet<Arc<str>> = field(&fields["principalIds"]).unwrap_or_default();
        Some(Self {
            enabled: matches!(fields["enabled"], Value::Null | Value::Bool(true)),
            principals: principals.into_iter().collect(),
            username: fields["username"].as_str().unwrap_or_default().into(),
        })
    }
}

/// A `UserAttribute`.
#[derive(Debug, PartialEq)]
pub struct Attribute {
    pub version: Box<str>,
    /// The profile, or `None` if the object is malformed.
    pub profile: Option<Profile>,
}

impl Attribute {
    pub fn decode(object: &Object) -> Option<Self> {
        let fields = live_fields(object)?;
        Some(Self { version: object.metadata.resource_version.as_str().into(), profile: profile(&fields) })
    }
}

fn profile(fields: &Value) -> Option<Profile> {
    Some(Profile {
        groups: groups(&fields["GroupPrincipals"])?,
        extras: Extras::decode(&fields["ExtraByProvider"]),
        last_refresh: field(&fields["LastRefresh"])?,
        needs_refresh: field(&fields["NeedsRefresh"])?,
    })
}

/// Returns the group names, sorted but with duplicates kept. Rancher's mirror writes them the same way, and
/// so finds nothing to correct.
fn groups(principals: &Value) -> Option<Vec<String>> {
    let mut groups = Vec::new();
    for provider in field::<BTreeMap<String, Option<BTreeMap<String, Value>>>>(principals)?.into_values() {
        let items = provider.and_then(|mut provider| provider.remove("Items")).unwrap_or_default();
        for principal in field::<Vec<Value>>(&items)? {
            groups.push(principal["metadata"]["name"].as_str()?.to_owned());
        }
    }
    groups.sort();
    Some(groups)
}
