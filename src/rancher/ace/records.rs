//! What we keep of each object.
//!
//! Rancher's schemas are open, so any field can be missing, null or of the wrong type. A damaged
//! record is kept with its defect, so that whoever proves its secret can be told what is wrong.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicI64},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp, fmt::temporal::Pieces};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use crate::{
    identity::{Claims, ExtraKey, Name},
    k8s::{CONFIG_MAPS, DEBOUNCE_NAME, Resource, SECRETS, TOKENS, USER_ATTRIBUTES},
    rancher::hash::{Hash, HashError},
};

pub trait Record: PartialEq + Send + Sync + Sized + 'static {
    const RESOURCE: Resource;

    /// Narrows lists and watches to the objects that can matter.
    fn field_selector() -> Option<String> {
        None
    }

    /// `None` if nothing of the object is worth keeping, which counts as its absence.
    fn decode(name: &str, json: &[u8]) -> Option<Self>;
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    deletion_timestamp: Option<IgnoredAny>,
}

impl Metadata {
    /// A finalizer can keep a deleted object for ever, and must not keep it working.
    fn is_live(&self) -> bool {
        self.deletion_timestamp.is_none()
    }
}

/// A `ClusterAuthToken`.
#[derive(Debug, PartialEq)]
pub struct Token {
    pub name: Name,
    pub user: Box<str>,
    pub enabled: bool,
    pub expires_at: Option<Timestamp>,
    /// The older layout. If present it wins over the Secret, even when it is damaged.
    pub inline_hash: Option<Result<Arc<Hash>, HashError>>,
    pub defect: Option<&'static str>,
    pub use_noted: UseMark,
}

/// The second at which this replica last noted the token's use. It is no part of the record.
#[derive(Debug, Default)]
pub struct UseMark(pub AtomicI64);

impl PartialEq for UseMark {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Record for Token {
    const RESOURCE: Resource = TOKENS;

    fn decode(name: &str, json: &[u8]) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Fields {
            metadata: Metadata,
            user_name: Value,
            enabled: Value,
            expires_at: Value,
            hash: Value,
        }
        let fields = serde_json::from_slice(json).ok().filter(|fields: &Fields| fields.metadata.is_live())?;
        let (user, enabled) = (field::<String>(&fields.user_name), field::<bool>(&fields.enabled));
        let expires_at = field::<String>(&fields.expires_at).and_then(|text| match text.as_str() {
            "" => Some(None),
            text => parse_time(text).map(Some),
        });
        let defects = [
            (user.as_ref().is_none_or(String::is_empty), "its userName is missing or not text"),
            (enabled.is_none(), "its field `enabled` is not true or false"),
            (expires_at.is_none(), "its expiresAt is not an RFC 3339 time"),
        ];
        Some(Self {
            name: Name::new("token name", name).ok()?,
            user: user.unwrap_or_default().into(),
            enabled: enabled.unwrap_or_default(),
            expires_at: expires_at.flatten(),
            inline_hash: match field::<String>(&fields.hash).as_deref() {
                Some("") => None,
                Some(hash) => Some(hash.parse().map(Arc::new)),
                None => Some(Err(HashError::UnknownKind)),
            },
            defect: defects.into_iter().find_map(|(found, defect)| found.then_some(defect)),
            use_noted: UseMark::default(),
        })
    }
}

/// The hash in a token's Secret. Of any other Secret nothing is kept.
#[derive(Debug, PartialEq)]
pub struct SecretHash(pub Arc<Hash>);

impl Record for SecretHash {
    const RESOURCE: Resource = SECRETS;

    /// Leaves out Helm releases, service account tokens and TLS keys.
    fn field_selector() -> Option<String> {
        Some("type=Opaque".into())
    }

    fn decode(_: &str, json: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Fields {
            #[serde(default)]
            metadata: Metadata,
            r#type: Option<String>,
            data: Data,
        }
        #[derive(Deserialize)]
        struct Data {
            hash: String,
        }
        let fields = serde_json::from_slice(json).ok().filter(|fields: &Fields| fields.metadata.is_live())?;
        // A lookup by name must not find what the watch leaves out.
        let encoded = fields.r#type.is_none_or(|kind| kind == "Opaque").then_some(fields.data.hash)?;
        let hash = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
        hash.parse().ok().map(|hash| Self(Arc::new(hash)))
    }
}

/// A `ClusterUserAttribute`.
#[derive(Debug, PartialEq)]
pub struct User {
    pub enabled: bool,
    /// Or the record's defect.
    pub claims: Result<Arc<Claims>, Box<str>>,
    pub last_refresh: Option<Timestamp>,
    pub needs_refresh: bool,
}

impl Record for User {
    const RESOURCE: Resource = USER_ATTRIBUTES;

    fn decode(name: &str, json: &[u8]) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Fields {
            metadata: Metadata,
            enabled: Value,
            groups: Value,
            extra_by_provider: Value,
            last_refresh: Value,
            needs_refresh: Value,
        }
        let fields = serde_json::from_slice(json).ok().filter(|fields: &Fields| fields.metadata.is_live())?;
        let enabled = field::<bool>(&fields.enabled);
        let claims = match enabled {
            Some(_) => claims(name, &fields.groups, &fields.extra_by_provider),
            None => Err("its field `enabled` is not true or false".into()),
        };
        Some(Self {
            enabled: enabled.unwrap_or_default(),
            claims: claims.map(Arc::new).map_err(|defect| defect.to_string().into()),
            last_refresh: fields.last_refresh.as_str().and_then(parse_time),
            needs_refresh: fields.needs_refresh == true,
        })
    }
}

fn claims(
    name: &str,
    groups: &Value,
    extra_by_provider: &Value,
) -> Result<Claims, Box<dyn std::error::Error>> {
    #[derive(Deserialize)]
    struct Extra {
        principalid: Option<Vec<String>>,
        username: Option<Vec<String>>,
    }
    let groups = field::<Vec<String>>(groups).ok_or("its groups are not a list of text")?;
    let providers = field::<BTreeMap<String, Option<Extra>>>(extra_by_provider)
        .ok_or("its extraByProvider does not map providers to lists of text")?;
    let mut claims = Claims::new(name, groups)?;
    for extra in providers.into_values().flatten() {
        for (key, values) in
            [(ExtraKey::PRINCIPAL_ID, extra.principalid), (ExtraKey::USERNAME, extra.username)]
        {
            // These only describe the user, so a stray space in a directory must not lock anyone out.
            for value in
                values.iter().flatten().map(|value| value.trim_matches(' ')).filter(|value| !value.is_empty())
            {
                claims = claims.with_extra(key.clone(), value)?;
            }
        }
    }
    Ok(claims)
}

/// How long after its last refresh a user is due for another. Absent where that is switched off.
#[derive(Debug, PartialEq)]
pub struct Debounce(pub SignedDuration);

impl Record for Debounce {
    const RESOURCE: Resource = CONFIG_MAPS;

    fn field_selector() -> Option<String> {
        Some(format!("metadata.name={DEBOUNCE_NAME}"))
    }

    fn decode(_: &str, json: &[u8]) -> Option<Self> {
        let object: Value = serde_json::from_slice(json).ok()?;
        let seconds: i64 = object["data"]["value"].as_str()?.trim().parse().ok()?;
        (seconds >= 0).then(|| Self(SignedDuration::from_secs(seconds)))
    }
}

/// A field as Go reads it: the zero value if missing or null, `None` if of the wrong type.
pub fn field<T: DeserializeOwned + Default>(value: &Value) -> Option<T> {
    Option::<T>::deserialize(value).ok().map(Option::unwrap_or_default)
}

/// RFC 3339, and none of the looser ISO 8601 forms that Rancher would refuse.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let bytes = text.as_bytes();
    let has_zone = matches!(bytes, [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _]);
    if !has_zone || bytes.get(10) != Some(&b'T') || bytes.get(16) != Some(&b':') {
        return None;
    }
    // The customary "never", the last day of 9999, is just past jiff's range.
    text.parse().ok().or_else(|| (Pieces::parse(text).ok()?.date().year() == 9999).then_some(Timestamp::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::util::testing::any_json;

    fn decode<R: Record>(object: Value) -> Option<R> {
        R::decode("name", object.to_string().as_bytes())
    }

    #[test]
    fn missing_and_null_fields_read_as_they_do_in_go() {
        let token: Token = decode(json!({"userName": "u", "expiresAt": null, "hash": ""})).unwrap();
        assert_eq!(
            (token.enabled, token.expires_at, token.inline_hash, token.defect),
            (false, None, None, None)
        );
        let extra = json!({"a": null, "b": {"username": null, "principalid": [""], "other": 1}});
        let user: User = decode(json!({"enabled": true, "groups": null, "extraByProvider": extra})).unwrap();
        assert_eq!(*user.claims.unwrap(), Claims::new("name", [""; 0]).unwrap());
    }

    #[test]
    fn fields_of_the_wrong_type_are_defects() {
        for (field, value) in [("userName", json!(1)), ("enabled", json!("true")), ("expiresAt", json!(0))] {
            let mut object = json!({"userName": "u", "enabled": true});
            object[field] = value;
            assert!(decode::<Token>(object).unwrap().defect.unwrap().contains(field));
        }
        assert!(decode::<Token>(json!({"hash": 1})).unwrap().inline_hash.unwrap().is_err());
        for groups in [json!("a"), json!([1]), json!([null]), json!(["a\n"])] {
            assert!(decode::<User>(json!({"enabled": true, "groups": groups})).unwrap().claims.is_err());
        }
    }

    #[test]
    fn times_are_rfc_3339() {
        for good in ["2030-01-02T03:04:05Z", "2030-01-02T03:04:05.123+02:00", "9999-12-31T23:59:59Z"] {
            assert!(parse_time(good).unwrap() > "2030-01-01T00:00:00Z".parse().unwrap(), "{good}");
        }
        for bad in ["2030-01-02", "2030-01-02 03:04:05Z", "2030-01-02T03:04Z", "2030-01-02T03:04:05", "never"]
        {
            assert_eq!(parse_time(bad), None, "{bad}");
        }
    }

    #[test]
    fn the_debounce_is_off_unless_it_is_a_number_of_seconds() {
        let debounce = |value| decode::<Debounce>(json!({"data": {"value": value}})).map(|d| d.0.as_secs());
        assert_eq!(["300", "0", "-1", "soon", ""].map(debounce), [Some(300), Some(0), None, None, None]);
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

        #[test]
        fn any_object_decodes_and_only_true_enables(enabled in any_json(), a in any_json(), b in any_json()) {
            let token: Token = decode(json!({"enabled": enabled, "userName": a, "expiresAt": b, "hash": a})).unwrap();
            let user: User = decode(json!({"enabled": enabled, "groups": a, "extraByProvider": b})).unwrap();
            prop_assert_eq!((token.enabled, user.enabled), (enabled == true, enabled == true));
            prop_assert!(!matches!(token.inline_hash, Some(Ok(_))));
        }
    }
}
