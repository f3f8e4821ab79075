//! Reading and writing a `ClusterUserAttribute`.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    apiserver::client::{Object, field},
    common::{
        identity::{Claims, ExtraKey, IdentityError},
        util::clock::parse_time,
    },
    resources::rancher::labels::is_from_token_create,
};

/// The cached form of a `ClusterUserAttribute`.
#[derive(Debug, PartialEq)]
pub struct User {
    pub enabled: bool,
    /// The user's claims, or the reason why the object has no valid claims.
    pub claims: Result<Arc<Claims>, UserDefect>,
    pub last_refresh: Option<Timestamp>,
    pub needs_refresh: bool,
    pub is_terminating: bool,
    /// Whether `token create` wrote the object and no mirror has written it since. A mirror keeps the label,
    /// but sets `lastRefresh`.
    pub is_local: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UserDefect {
    #[error("the object cannot be read")]
    Unreadable,
    #[error("its field `enabled` is not true or false")]
    Enabled,
    #[error("its groups are not a list of text")]
    Groups,

    #[error(transparent)]
    Name(#[from] IdentityError),
}

/// The fields of a `ClusterUserAttribute`, as they are stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UserFields {
    enabled: Value,
    groups: Value,
    extra_by_provider: Value,
    last_refresh: Value,
    needs_refresh: Value,
}

/// The fields that a `ClusterUserAttribute` has in common with Rancher's `UserAttribute`.
#[derive(Debug, Default, PartialEq, Hash)]
pub struct Profile {
    pub groups: Vec<String>,
    pub extras: Extras,
    pub last_refresh: String,
    pub needs_refresh: bool,
}

/// The extras from each auth provider. Keys that nothing downstream reads, such as e-mail addresses, are
/// omitted.
#[derive(Debug, Default, PartialEq, Hash, Serialize)]
pub struct Extras(BTreeMap<String, Extra>);

#[derive(Debug, Default, PartialEq, Hash, Serialize)]
struct Extra {
    #[serde(skip_serializing_if = "Option::is_none")]
    principalid: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    username: Option<Vec<String>>,
}

impl Extras {
    /// Reads the values that are strings and ignores the rest. Extras only describe a user, so a malformed
    /// one is not a defect.
    pub fn decode(by_provider: &Value) -> Self {
        let texts = |values: &Value| {
            Some(values.as_array()?.iter().filter_map(Value::as_str).map(String::from).collect())
        };
        let providers = by_provider.as_object().into_iter().flatten().map(|(provider, extra)| {
            (
                provider.clone(),
                Extra { principalid: texts(&extra["principalid"]), username: texts(&extra["username"]) },
            )
        });
        Self(providers.filter(|(_, extra)| *extra != Extra::default()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the user's login names at all providers.
    pub fn login_names(&self) -> impl Iterator<Item = &String> {
        self.0.values().flat_map(|extra| extra.username.iter().flatten())
    }

    fn add_to(&self, mut claims: Claims) -> Claims {
        for extra in self.0.values() {
            for (key, values) in
                [(ExtraKey::PRINCIPAL_ID, &extra.principalid), (ExtraKey::USERNAME, &extra.username)]
            {
                for value in values.iter().flatten() {
                    claims = claims.with_description(key.clone(), value);
                }
            }
        }
        claims
    }
}

impl User {
    pub fn login_name(&self) -> Option<&str> {
        self.claims.as_ref().ok()?.login_name()
    }

    pub fn decode(object: &Object) -> Self {
        let fields = object.fields::<UserFields>();
        let claims =
            fields.as_ref().ok_or(UserDefect::Unreadable).and_then(|fields| fields.claims(object.name()));
        let fields = fields.unwrap_or_default();
        Self {
            enabled: fields.enabled == true,
            claims: claims.map(Arc::new),
            last_refresh: fields.last_refresh.as_str().and_then(parse_time),
            needs_refresh: fields.needs_refresh == true,
            is_terminating: object.is_terminating(),
            is_local: is_from_token_create(object) && fields.last_refresh.as_str().is_none_or(str::is_empty),
        }
    }
}

impl UserFields {
    /// Returns fields of the wrong types, to represent an object that could not be read. The default value
    /// would look like a disabled user.
    pub fn unreadable() -> Self {
        Self { enabled: "unreadable".into(), groups: "unreadable".into(), ..Self::default() }
    }

    /// Returns the field `enabled`, or `None` if it has the wrong type.
    pub fn enabled(&self) -> Option<bool> {
        field(&self.enabled)
    }

    pub fn extras(&self) -> Extras {
        Extras::decode(&self.extra_by_provider)
    }

    /// Returns the profile, or `None` if any of its fields has the wrong type.
    pub fn profile(&self) -> Option<Profile> {
        Some(Profile {
            groups: field(&self.groups)?,
            extras: self.extras(),
            last_refresh: field(&self.last_refresh)?,
            needs_refresh: field(&self.needs_refresh)?,
        })
    }

    /// Returns the merge patch that changes these fields to those of `profile`. Empty values are omitted, as
    /// Rancher omits them.
    pub fn changes_to(&self, enabled: bool, profile: &Profile) -> Value {
        let extras =
            (!profile.extras.is_empty()).then(|| replacing(&self.extra_by_provider, json!(profile.extras)));
        json!({
            "enabled": enabled,
            "groups": Some(&profile.groups).filter(|groups| !groups.is_empty()),
            "lastRefresh": Some(&profile.last_refresh).filter(|time| !time.is_empty()),
            "needsRefresh": profile.needs_refresh,
            "extraByProvider": extras,
        })
    }

    fn claims(&self, name: &str) -> Result<Claims, UserDefect> {
        self.enabled().ok_or(UserDefect::Enabled)?;
        let groups: Vec<String> = field(&self.groups).ok_or(UserDefect::Groups)?;
        Ok(self.extras().add_to(Claims::new(name, groups)?))
    }
}

impl Profile {
    /// Returns the fields of a new `ClusterUserAttribute`.
    pub fn encode(&self, enabled: bool) -> Value {
        UserFields::default().changes_to(enabled, self)
    }

    /// Returns the record that decoding the result of [`Self::encode`] would produce.
    pub fn to_user(&self, name: &str, enabled: bool) -> User {
        let claims = Claims::new(name, &self.groups).map(|claims| self.extras.add_to(claims));
        User {
            enabled,
            claims: claims.map(Arc::new).map_err(UserDefect::Name),
            last_refresh: parse_time(&self.last_refresh),
            needs_refresh: self.needs_refresh,
            is_terminating: false,
            is_local: false,
        }
    }
}

/// Returns the merge patch (RFC 7386) that changes `old` to `new`.
fn replacing(old: &Value, mut new: Value) -> Value {
    if let (Some(old), Some(new)) = (old.as_object(), new.as_object_mut()) {
        for (key, old) in old {
            let new = new.entry(key).or_insert(Value::Null);
            *new = replacing(old, new.take());
        }
    }
    new
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::common::util::testing::any_json;

    fn decode(fields: Value) -> User {
        User::decode(&Object::named("name", fields))
    }

    #[test]
    fn missing_and_null_fields_read_as_they_do_in_go() {
        let extra = json!({"a": null, "b": {"username": null, "principalid": [""], "other": 1}});
        let user = decode(json!({"enabled": true, "groups": null, "extraByProvider": extra}));
        assert_eq!(*user.claims.unwrap(), Claims::new("name", [""; 0]).unwrap());
    }

    #[test]
    fn groups_that_are_not_names_are_a_defect() {
        for groups in [json!("a"), json!([1]), json!([null]), json!(["a\n"])] {
            assert!(decode(json!({"enabled": true, "groups": groups})).claims.is_err());
        }
    }

    #[test]
    fn an_odd_login_name_is_escaped_and_not_refused() {
        let extras = json!({"ad": {"username": ["\tJo\tDoe\n", 7, "é".repeat(5000)], "principalid": "no list"}, "b": 1});
        let claims = decode(json!({"enabled": true, "extraByProvider": extras})).claims.unwrap();
        let values: Vec<_> = claims.extra().iter().map(|(_, value)| value.as_str()).collect();
        assert_eq!(values, ["Jo\\tDoe", &"é".repeat(512)]);
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn any_object_decodes_and_only_true_enables(enabled in any_json(), a in any_json(), b in any_json()) {
            let user = decode(json!({"enabled": enabled, "groups": a, "extraByProvider": b}));
            prop_assert_eq!(user.enabled, enabled == true);
        }

        #[test]
        fn no_extra_costs_access(odd in any_json(), login in "(?s).{0,40}") {
            for extras in [odd.clone(), json!({"a": odd, "b": {"username": [login, odd], "principalid": odd}})] {
                let user = decode(json!({"enabled": true, "extraByProvider": extras}));
                prop_assert!(user.validate(&[]).is_ok());
            }
        }

        #[test]
        fn a_profile_reads_back_as_it_was_written(
            enabled: bool, groups in prop::collection::vec("[ a\té]{0,3}", 0..3), login in "[ a\té]{0,3}",
        ) {
            let extras = Extras::decode(&json!({"github": {"username": [login]}}));
            let profile = Profile { groups, extras, ..Profile::default() };
            prop_assert_eq!(decode(profile.encode(enabled)), profile.to_user("name", enabled));
        }
    }
}
