//! Who a request is made for.
//!
//! The apiserver runs a request *as the proxy* if `Impersonate-User` is empty, and HTTP/1.1 trims
//! `" system:masters"` into the real thing. These types make both impossible to write:
//! text becomes a [`Name`] only if it survives HTTP unchanged, [`Claims`] hold only names, and an
//! [`Identity`] is claims that somebody has authorized.

use std::{fmt, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use serde::{Serialize, Serializer, ser::SerializeMap};

pub const IMPERSONATE_USER: HeaderName = HeaderName::from_static("impersonate-user");
pub const IMPERSONATE_GROUP: HeaderName = HeaderName::from_static("impersonate-group");
pub const IMPERSONATE_UID: HeaderName = HeaderName::from_static("impersonate-uid");
pub const AUTHENTICATED_GROUP: &str = "system:authenticated";

const EXTRA_PREFIX: &str = "impersonate-extra-";
const RESERVED_PREFIX: &str = "system:";
const ALWAYS_ALLOWED: [&str; 2] = [AUTHENTICATED_GROUP, "system:cattle:authenticated"];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdentityError {
    #[error("the {0} is empty")]
    Empty(&'static str),
    #[error("the {0} {1:?} holds a control character")]
    Control(&'static str, Box<str>),
    #[error("the {0} {1:?} begins or ends with white space")]
    Padded(&'static str, Box<str>),
    #[error("the extra key {0:?} cannot be sent as a header")]
    ExtraKey(Box<str>),
    #[error("the name {0:?} is reserved for Kubernetes and is not listed in authentication.allowReserved")]
    Reserved(Box<str>),
}

/// Non-empty UTF-8 with no control characters and no white space at either end.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Name(HeaderValue);

impl Name {
    /// `what` says which part of an identity this is, for the error.
    pub fn new(what: &'static str, text: &str) -> Result<Self, IdentityError> {
        if text.is_empty() {
            return Err(IdentityError::Empty(what));
        }
        let control = || IdentityError::Control(what, text.into());
        if text.chars().any(char::is_control) {
            return Err(control());
        }
        if text.trim() != text {
            return Err(IdentityError::Padded(what, text.into()));
        }
        HeaderValue::from_bytes(text.as_bytes()).map(Self).map_err(|_| control())
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(self.0.as_bytes()).expect("a Name is made from a str")
    }

    fn is_reserved(&self) -> bool {
        self.as_str().starts_with(RESERVED_PREFIX) && !ALWAYS_ALLOWED.contains(&self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// The key of an extra, kept as the header that carries it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtraKey(HeaderName);

impl ExtraKey {
    pub const PRINCIPAL_ID: Self = Self(HeaderName::from_static("impersonate-extra-principalid"));
    pub const USERNAME: Self = Self(HeaderName::from_static("impersonate-extra-username"));
    pub const TOKEN_NAME: Self = Self(HeaderName::from_static("impersonate-extra-requesttokenid"));
    /// The real caller behind `--as`.
    pub const IMPERSONATOR: Self = Self(HeaderName::from_static("impersonate-extra-impersonator"));
    /// Kubernetes' own handle on a certificate or a JWT.
    pub const CREDENTIAL_ID: Self =
        Self(HeaderName::from_static("impersonate-extra-authentication.kubernetes.io%2fcredential-id"));

    /// The apiserver lower-cases the header and then percent-decodes it, so capitals are escaped too.
    pub fn new(key: &str) -> Result<Self, IdentityError> {
        Name::new("extra key", key)?;
        let mut header = String::from(EXTRA_PREFIX);
        for byte in key.bytes() {
            match byte {
                b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'_' => header.push(byte.into()),
                _ => header.push_str(&format!("%{byte:02x}")),
            }
        }
        HeaderName::try_from(header).map(Self).map_err(|_| IdentityError::ExtraKey(key.into()))
    }

    /// Reads the key out of an `Impersonate-Extra-*` header; `None` for any other header.
    pub fn from_header(header: &HeaderName) -> Option<Result<Self, IdentityError>> {
        let escaped = header.as_str().strip_prefix(EXTRA_PREFIX)?;
        Some(match percent_decode_str(escaped).decode_utf8() {
            Ok(key) => Self::new(&key),
            Err(_) => Err(IdentityError::ExtraKey(escaped.into())),
        })
    }

    pub fn key(&self) -> String {
        percent_decode_str(&self.0.as_str()[EXTRA_PREFIX.len()..]).decode_utf8_lossy().into_owned()
    }
}

/// Who a credential says its holder is. Well-formed, but not yet allowed anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claims {
    user: Name,
    uid: Option<Name>,
    groups: Vec<Name>,
    extra: Vec<(ExtraKey, Name)>,
    has_reserved_name: bool,
}

impl Claims {
    pub fn new<G: AsRef<str>>(
        user: &str,
        groups: impl IntoIterator<Item = G>,
    ) -> Result<Self, IdentityError> {
        let user = Name::new("user name", user)?;
        let groups = groups.into_iter().map(|group| Name::new("group", group.as_ref()));
        let mut groups = groups.collect::<Result<Vec<_>, _>>()?;
        groups.shrink_to_fit();
        let has_reserved_name = user.is_reserved() || groups.iter().any(Name::is_reserved);
        Ok(Self { user, uid: None, groups, extra: Vec::new(), has_reserved_name })
    }

    pub fn with_uid(mut self, uid: &str) -> Result<Self, IdentityError> {
        self.uid = Some(Name::new("uid", uid)?);
        Ok(self)
    }

    /// Adds one value; a key may be given several.
    pub fn with_extra(mut self, key: ExtraKey, value: &str) -> Result<Self, IdentityError> {
        self.extra.reserve_exact(1);
        self.extra.push((key, Name::new("extra value", value)?));
        Ok(self)
    }

    pub fn user(&self) -> &Name {
        &self.user
    }

    pub fn uid(&self) -> Option<&Name> {
        self.uid.as_ref()
    }

    pub fn groups(&self) -> &[Name] {
        &self.groups
    }

    pub fn extra(&self) -> &[(ExtraKey, Name)] {
        &self.extra
    }

    /// Whether these claims still give everything that `earlier` gave.
    pub fn covers(&self, earlier: &Self) -> bool {
        self.user == earlier.user
            && (self.groups == earlier.groups
                || earlier.groups.iter().all(|group| self.groups.contains(group)))
    }
}

/// Somebody the proxy may act for. Nothing is forwarded with its credential without one.
#[derive(Clone, Debug)]
pub struct Identity {
    claims: Arc<Claims>,
    /// Apart from the claims, so that all of a user's tokens can share them.
    own_extra: Option<(ExtraKey, Name)>,
}

impl Identity {
    /// Admits what a verified credential claims.
    pub fn admit(claims: Arc<Claims>, allow_reserved: &[String]) -> Result<Self, IdentityError> {
        if claims.has_reserved_name {
            let mut reserved = claims.groups.iter().chain([&claims.user]).filter(|name| name.is_reserved());
            if let Some(name) = reserved.find(|name| !allow_reserved.iter().any(|ok| ok == name.as_str())) {
                return Err(IdentityError::Reserved(name.as_str().into()));
            }
        }
        Ok(Self { claims, own_extra: None })
    }

    pub fn with_token_name(mut self, name: Name) -> Self {
        self.own_extra = Some((ExtraKey::TOKEN_NAME, name));
        self
    }

    /// The identity behind `--as`. Only for a `target` whose every value RBAC lets this caller impersonate.
    pub fn acting_as(&self, target: Claims) -> Self {
        Self { claims: Arc::new(target), own_extra: Some((ExtraKey::IMPERSONATOR, self.user().clone())) }
    }

    pub fn claims(&self) -> &Arc<Claims> {
        &self.claims
    }

    pub fn user(&self) -> &Name {
        &self.claims.user
    }

    fn extra(&self) -> impl Iterator<Item = &(ExtraKey, Name)> {
        self.claims.extra.iter().chain(&self.own_extra)
    }

    pub fn extra_by_key(&self) -> std::collections::BTreeMap<String, Vec<String>> {
        self.extra().fold(Default::default(), |mut map, (key, value)| {
            map.entry(key.key()).or_default().push(value.as_str().to_owned());
            map
        })
    }

    /// Adds the `Impersonate-*` headers. Fails only if `headers` cannot hold that many.
    pub fn write_headers(&self, headers: &mut HeaderMap) -> Result<(), http::header::MaxSizeReached> {
        headers.try_insert(IMPERSONATE_USER, self.claims.user.0.clone())?;
        if let Some(uid) = &self.claims.uid {
            headers.try_insert(IMPERSONATE_UID, uid.0.clone())?;
        }
        for group in &self.claims.groups {
            headers.try_append(IMPERSONATE_GROUP, group.0.clone())?;
        }
        for (key, value) in self.extra() {
            headers.try_append(key.0.clone(), value.0.clone())?;
        }
        Ok(())
    }
}

/// As a Kubernetes `UserInfo`.
impl Serialize for Identity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("username", &self.claims.user)?;
        if let Some(uid) = &self.claims.uid {
            map.serialize_entry("uid", uid)?;
        }
        map.serialize_entry("groups", &self.claims.groups)?;
        map.serialize_entry("extra", &self.extra_by_key())?;
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::testing::seeded;

    fn admit(user: &str, groups: &[&str], allowed: &[&str]) -> Result<Identity, IdentityError> {
        let allowed: Vec<_> = allowed.iter().map(ToString::to_string).collect();
        Identity::admit(Arc::new(Claims::new(user, groups)?), &allowed)
    }

    #[test]
    fn names_that_http_would_change_are_refused() {
        for name in ["", " ", " system:masters", "a ", "a\t", "a\r\nb", "a\0", "a\u{85}b", "\u{a0}a"] {
            assert!(admit(name, &[], &[]).is_err(), "user {name:?}");
            assert!(admit("u", &[name], &[]).is_err(), "group {name:?}");
        }
        assert!(admit("u", &["ad://CN=Ops\\, EU,OU=研发"], &[]).is_ok());
    }

    #[test]
    fn reserved_names_need_listing_one_by_one() {
        assert!(admit("u", &ALWAYS_ALLOWED, &[]).is_ok());
        assert!(admit("system:admin", &[], &[]).is_err());
        assert!(admit("u", &["system:masters"], &["system:masters"]).is_ok());
        let refused = admit("u", &["system:masters", "system:nodes"], &["system:masters", "system:*"]);
        assert_eq!(refused.unwrap_err(), IdentityError::Reserved("system:nodes".into()));
    }

    #[test]
    fn claims_cover_earlier_ones_until_a_group_is_lost() {
        let earlier = Claims::new("u", ["a", "b"]).unwrap();
        assert!(Claims::new("u", ["c", "b", "a"]).unwrap().covers(&earlier));
        assert!(!Claims::new("u", ["a"]).unwrap().covers(&earlier));
        assert!(!Claims::new("v", ["a", "b"]).unwrap().covers(&earlier));
    }

    #[test]
    fn the_credential_id_key_is_escaped_like_any_other() {
        assert_eq!(ExtraKey::new("authentication.kubernetes.io/credential-id"), Ok(ExtraKey::CREDENTIAL_ID));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn extra_keys_survive_their_header(key in "[!-~é研]{1,20}") {
            let escaped = ExtraKey::new(&key).unwrap();
            prop_assert_eq!(escaped.key(), key);
            prop_assert_eq!(ExtraKey::from_header(&escaped.0), Some(Ok(escaped)));
        }
    }
}
