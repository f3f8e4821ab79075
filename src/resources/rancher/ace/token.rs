//! Reading and writing a `ClusterAuthToken`, and the Secret that holds its hash.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    apiserver::client::{Object, field, secret_text},
    common::{
        identity::{Claims, Name},
        util::clock::{LastRun, parse_time},
    },
    resources::rancher::{
        hash::{Hash, HashError},
        labels::{MANAGED_BY, SYNC, is_from_rancher, is_from_token_create},
    },
};

/// The annotation in which a local user's token stores its groups, as a JSON list.
///
/// Rancher deletes every user attribute that it does not know and drops a token's unknown fields, but it
/// keeps annotations.
const OWN_GROUPS: &str = "ace-proxy/groups";

/// The annotation that describes the purpose of a local token.
pub const DESCRIPTION: &str = "ace-proxy/description";

/// The annotation in which `sync` records when Rancher made a token.
pub const ISSUED_AT: &str = "ace-proxy/issued-at";

/// The user of the tokens with which `sync` and `doctor` test an endpoint. No role is bound to this name.
pub const PROBE_USER: &str = "ace-proxy-probe";

/// The lifetime from which a local token counts as a break-glass token, whose expiry is reported.
const BREAK_GLASS_LIFETIME: SignedDuration = SignedDuration::from_hours(14 * 24);

/// The cached form of a `ClusterAuthToken`.
#[derive(Debug, PartialEq)]
pub struct Token {
    pub name: Name,
    pub user: Box<str>,
    pub enabled: bool,
    pub expires_at: Option<Timestamp>,
    /// When the token was made, or `None` for a mirror's copy that does not say.
    pub issued_at: Option<Timestamp>,
    /// The hash in the token itself, where Rancher 2.12 and earlier store it. An inline hash takes precedence
    /// over the Secret, even when it is malformed.
    pub inline_hash: Option<Result<Arc<Hash>, HashError>>,
    pub defect: Option<TokenDefect>,
    pub is_terminating: bool,
    /// Whether `token create` made the token.
    pub is_local: bool,
    /// Whether the token is a local one that was made to be kept for an emergency.
    pub is_break_glass: bool,
    /// The claims that apply when the user has no attribute. Only a local user's token has them.
    pub own_claims: Option<Arc<Claims>>,
    /// When this replica last recorded the token's use.
    pub use_noted: LastRun,
    /// When this replica last queued the token to be checked against the datastore.
    pub verified: LastRun,
    /// When this replica last warned a caller that the token will expire.
    pub expiry_warned: LastRun,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum TokenDefect {
    #[error("the object cannot be read")]
    Unreadable,
    #[error("its userName is missing or not text")]
    UserName,
    #[error("its field `enabled` is not true or false")]
    Enabled,
    #[error("its expiresAt is not an RFC 3339 time")]
    ExpiresAt,
    #[error("its annotation {OWN_GROUPS} is not a JSON list of group names")]
    OwnGroups,
}

impl Token {
    /// Decodes a token, however malformed. Returns `None` only if the object's name is not a valid token
    /// name.
    pub fn decode(object: &Object) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Fields {
            user_name: Value,
            enabled: Value,
            expires_at: Value,
            hash: Value,
        }
        let fields = object.fields::<Fields>();
        let is_readable = fields.is_some();
        let fields = fields.unwrap_or_default();
        let user = field::<Box<str>>(&fields.user_name).unwrap_or_default();
        let enabled = field::<bool>(&fields.enabled);
        let expires_at = field::<String>(&fields.expires_at).and_then(|text| match text.as_str() {
            "" => Some(None),
            text => parse_time(text).map(Some),
        });
        let is_local = is_from_token_create(object);
        let own_groups = object.annotation(OWN_GROUPS).filter(|_| is_local);
        let own_claims = own_groups
            .and_then(|json| Claims::new(&user, serde_json::from_str::<Vec<String>>(json).ok()?).ok());
        let defects = [
            (!is_readable, TokenDefect::Unreadable),
            (user.is_empty(), TokenDefect::UserName),
            (enabled.is_none(), TokenDefect::Enabled),
            (expires_at.is_none(), TokenDefect::ExpiresAt),
            (own_groups.is_some() && own_claims.is_none(), TokenDefect::OwnGroups),
        ];
        let lifetime = expires_at.flatten().zip(object.metadata.creation_timestamp);
        // A mirror can write an old token again at any time, so the age of its copy proves nothing.
        let is_copy = is_from_rancher(object) || object.label(MANAGED_BY) == Some(SYNC);
        Some(Self {
            issued_at: match is_copy {
                true => object.annotation(ISSUED_AT).and_then(parse_time),
                false => object.metadata.creation_timestamp,
            },
            is_break_glass: is_local
                && lifetime.is_some_and(|(end, start)| end.duration_since(start) >= BREAK_GLASS_LIFETIME),
            expiry_warned: LastRun::default(),
            name: Name::new("token name", object.name()).ok()?,
            user,
            enabled: enabled.unwrap_or_default(),
            expires_at: expires_at.flatten(),
            inline_hash: match field::<String>(&fields.hash).as_deref() {
                Some("") => None,
                Some(hash) => Some(hash.parse().map(Arc::new)),
                None => Some(Err(HashError::UnknownKind)),
            },
            defect: defects.into_iter().find_map(|(found, defect)| found.then_some(defect)),
            is_terminating: object.is_terminating(),
            is_local,
            own_claims: own_claims.map(Arc::new),
            use_noted: LastRun::default(),
            verified: LastRun::default(),
        })
    }

    /// Returns whether the token is one with which `sync` or `doctor` tests the endpoint.
    pub fn is_probe(&self) -> bool {
        self.is_local && *self.user == *PROBE_USER
    }

    /// Reads a token's `lastUsedAt`. The field is not part of the cached record, which would otherwise change
    /// with every use.
    pub fn last_used(object: &Object) -> Option<Timestamp> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            last_used_at: String,
        }
        parse_time(&object.fields::<Fields>()?.last_used_at)
    }

    /// Returns the fields for a token's user, enabled flag and expiry. An empty `expires_at` means that the
    /// token never expires.
    pub fn encode(user: &str, enabled: bool, expires_at: &str) -> Value {
        let expires_at = Some(expires_at).filter(|end| !end.is_empty());
        json!({"userName": user, "enabled": enabled, "expiresAt": expires_at})
    }

    /// Returns the metadata that stores a token's own groups.
    pub fn encode_own_groups(groups: &[String]) -> Value {
        json!({"annotations": {OWN_GROUPS: json!(groups).to_string()}})
    }

    /// Returns the patch that sets `lastUsedAt`, in whole seconds.
    pub fn encode_use(at: Timestamp) -> Value {
        json!({"lastUsedAt": format!("{at:.0}")})
    }
}

/// The cached form of a Secret. A Rancher hash is the only data that is kept.
#[derive(Debug, PartialEq)]
pub struct TokenSecret {
    pub hash: Result<Arc<Hash>, SecretDefect>,
    /// Whether the Secret is Opaque and has only the key `hash`. Rancher does not label its Secrets, so this
    /// shape is the only way to recognize them.
    pub has_ranchers_shape: bool,
    pub is_terminating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SecretDefect {
    #[error("there is no key `hash`")]
    NoHash,
    #[error("the Secret's type is not Opaque")]
    NotOpaque,
    #[error(transparent)]
    Hash(#[from] HashError),
}

impl TokenSecret {
    pub fn decode(object: &Object) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            r#type: Option<String>,
            data: Value,
        }
        let Fields { r#type, data } = object.fields().unwrap_or_default();
        let is_opaque = r#type.is_none_or(|kind| kind == "Opaque");
        let hash = match secret_text(&data, "hash") {
            None => Err(SecretDefect::NoHash),
            // A GET by name must not accept a Secret that the watch's selector excludes.
            Some(_) if !is_opaque => Err(SecretDefect::NotOpaque),
            Some(hash) => hash.parse().map(Arc::new).map_err(SecretDefect::Hash),
        };
        let has_only_a_hash = data.as_object().is_some_and(|data| data.keys().eq(["hash"]));
        Self {
            hash,
            has_ranchers_shape: is_opaque && has_only_a_hash,
            is_terminating: object.is_terminating(),
        }
    }

    /// Decodes a Secret only if it holds a hash, so that nothing of other Secrets is kept.
    pub fn decode_if_hash(object: &Object) -> Option<Self> {
        Some(Self::decode(object)).filter(|secret| secret.hash.is_ok())
    }

    pub fn encode(hash: &str) -> Value {
        json!({"type": "Opaque", "data": {"hash": STANDARD.encode(hash)}})
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::common::util::testing::any_json;

    fn decode(fields: Value) -> Token {
        Token::decode(&Object::named("name", fields)).unwrap()
    }

    #[test]
    fn missing_and_null_fields_read_as_they_do_in_go() {
        let token = decode(json!({"userName": "u", "expiresAt": null, "hash": ""}));
        assert_eq!(
            (token.enabled, token.expires_at, token.inline_hash, token.defect),
            (false, None, None, None)
        );
    }

    #[test]
    fn fields_of_the_wrong_type_are_defects() {
        for (field, value) in [("userName", json!(1)), ("enabled", json!("true")), ("expiresAt", json!(0))] {
            let mut fields = Token::encode("u", true, "");
            fields[field] = value;
            assert!(decode(fields).defect.unwrap().to_string().contains(field));
        }
        assert!(decode(json!({"hash": 1})).inline_hash.unwrap().is_err());
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn any_object_decodes_and_only_true_enables(enabled in any_json(), a in any_json(), b in any_json()) {
            let token = decode(json!({"enabled": enabled, "userName": a, "expiresAt": b, "hash": a}));
            prop_assert_eq!(token.enabled, enabled == true);
            prop_assert!(!matches!(token.inline_hash, Some(Ok(_))));
        }
    }
}
