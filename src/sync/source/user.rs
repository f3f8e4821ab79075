//! A cluster's switch, its users and the debounce setting.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    rancher::ace::field,
    sync::{
        clusters::ClusterId,
        collection::{Collection, Record, is_being_deleted, version},
    },
};

/// A `Cluster`'s ACE switch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Switch {
    pub on: bool,
}

impl Record for Switch {
    const COLLECTION: Collection = Collection::Clusters;

    fn decode(object: &Value, _: &ClusterId) -> Option<Self> {
        let on = object["spec"]["localClusterAuthEndpoint"]["enabled"] == true;
        (!is_being_deleted(object)).then_some(Self { on })
    }
}

#[derive(Debug, PartialEq, Hash)]
pub struct User {
    pub enabled: bool,
}

impl Record for User {
    const COLLECTION: Collection = Collection::Users;

    fn decode(object: &Value, _: &ClusterId) -> Option<Self> {
        let enabled = matches!(object["enabled"], Value::Null | Value::Bool(true));
        (!is_being_deleted(object)).then_some(Self { enabled })
    }
}

/// A `UserAttribute`.
#[derive(Debug, PartialEq)]
pub struct Attribute {
    pub version: Box<str>,
    /// `None` if the object is damaged.
    pub profile: Option<Profile>,
}

/// What a `UserAttribute` and a `ClusterUserAttribute` have in common.
#[derive(Debug, Default, PartialEq, Hash)]
pub struct Profile {
    pub groups: Vec<String>,
    pub extras: Extras,
    pub last_refresh: String,
    pub needs_refresh: bool,
}

impl Record for Attribute {
    const COLLECTION: Collection = Collection::Attributes;

    fn decode(object: &Value, _: &ClusterId) -> Option<Self> {
        let profile = || {
            Some(Profile {
                groups: groups(&object["GroupPrincipals"])?,
                extras: Extras::decode(&object["ExtraByProvider"])?,
                last_refresh: field(&object["LastRefresh"])?,
                needs_refresh: field(&object["NeedsRefresh"])?,
            })
        };
        (!is_being_deleted(object)).then(|| Self { version: version(object), profile: profile() })
    }
}

/// Sorted and with any repeats, as Rancher has them, so that it finds nothing to correct.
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

/// Each provider's extras. Keys that nothing downstream reads, such as e-mail addresses, are left out.
#[derive(Debug, Default, PartialEq, Hash, Serialize)]
pub struct Extras(BTreeMap<String, Extra>);

#[derive(Debug, Default, PartialEq, Hash, Deserialize, Serialize)]
struct Extra {
    #[serde(skip_serializing_if = "Option::is_none")]
    principalid: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    username: Option<Vec<String>>,
}

impl Extras {
    pub fn decode(by_provider: &Value) -> Option<Self> {
        let providers = field::<BTreeMap<String, Option<Extra>>>(by_provider)?.into_iter();
        let providers = providers.filter_map(|(provider, extra)| Some((provider, extra?)));
        Some(Self(providers.filter(|(_, extra)| *extra != Extra::default()).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The debounce `Setting`.
#[derive(Debug, PartialEq, Hash)]
pub struct Setting {
    pub value: String,
}

impl Record for Setting {
    const COLLECTION: Collection = Collection::Settings;

    fn decode(object: &Value, _: &ClusterId) -> Option<Self> {
        (!is_being_deleted(object)).then(|| Self { value: field(&object["value"]).unwrap_or_default() })
    }
}
