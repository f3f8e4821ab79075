//! User names, group names and extra keys that HTTP headers carry unchanged.

use std::fmt;

use http::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use serde::{Serialize, Serializer};

use crate::common::util::names::{is_dns_label, is_dns_subdomain};

pub const IMPERSONATE_USER: HeaderName = HeaderName::from_static("impersonate-user");
pub const IMPERSONATE_GROUP: HeaderName = HeaderName::from_static("impersonate-group");
pub const IMPERSONATE_UID: HeaderName = HeaderName::from_static("impersonate-uid");
pub const ANONYMOUS_USER: &str = "system:anonymous";
pub const AUTHENTICATED_GROUP: &str = "system:authenticated";
const EXTRA_PREFIX: &str = "impersonate-extra-";
const REMOTE_EXTRA_PREFIX: &str = "x-remote-extra-";
const RESERVED_PREFIX: &str = "system:";
pub(super) const ALWAYS_ALLOWED: [&str; 2] = [AUTHENTICATED_GROUP, "system:cattle:authenticated"];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdentityError {
    #[error("the {0} is empty")]
    Empty(&'static str),
    #[error("there is more than one {0}")]
    Repeated(&'static str),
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
pub struct Name(pub(super) HeaderValue);

impl Name {
    /// Validates `text`. `what` names the part of the identity, for the error message.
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

    pub(super) fn is_reserved(&self) -> bool {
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

/// The key of an extra, stored as the name of its `Impersonate-Extra-*` header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtraKey(pub(super) HeaderName);

impl ExtraKey {
    pub const PRINCIPAL_ID: Self = Self(HeaderName::from_static("impersonate-extra-principalid"));
    pub const USERNAME: Self = Self(HeaderName::from_static("impersonate-extra-username"));
    pub const TOKEN_NAME: Self = Self(HeaderName::from_static("impersonate-extra-requesttokenid"));
    /// The extra that names the real caller behind `--as`.
    pub const IMPERSONATOR: Self = Self(HeaderName::from_static("impersonate-extra-impersonator"));
    /// The extra with which Kubernetes identifies a certificate or a JWT.
    pub const CREDENTIAL_ID: Self =
        Self(HeaderName::from_static("impersonate-extra-authentication.kubernetes.io%2fcredential-id"));

    /// Percent-encodes `key`. The apiserver lower-cases the header name before decoding it, so capital
    /// letters are encoded too.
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

    /// Decodes the key of an `Impersonate-Extra-*` header, and returns `None` for any other header.
    pub fn from_header(header: &HeaderName) -> Option<Result<Self, IdentityError>> {
        let escaped = header.as_str().strip_prefix(EXTRA_PREFIX)?;
        Some(match percent_decode_str(escaped).decode_utf8() {
            Ok(key) => Self::new(&key),
            Err(_) => Err(IdentityError::ExtraKey(escaped.into())),
        })
    }

    /// Returns the name of the header that a front proxy uses for this key.
    pub(super) fn remote_header(&self) -> HeaderName {
        match self.escaped() {
            // Nearly every request has these keys, so their headers are constants.
            "principalid" => const { HeaderName::from_static("x-remote-extra-principalid") },
            "username" => const { HeaderName::from_static("x-remote-extra-username") },
            "requesttokenid" => const { HeaderName::from_static("x-remote-extra-requesttokenid") },
            escaped => format!("{REMOTE_EXTRA_PREFIX}{escaped}")
                .try_into()
                .expect("only the prefix differs, and it is shorter"),
        }
    }

    pub fn key(&self) -> String {
        percent_decode_str(self.escaped()).decode_utf8_lossy().into_owned()
    }

    /// Returns the key as the header's name spells it.
    pub(super) fn escaped(&self) -> &str {
        &self.0.as_str()[EXTRA_PREFIX.len()..]
    }
}

pub fn is_impersonation(header: &HeaderName) -> bool {
    header.as_str().starts_with("impersonate-")
}

/// Returns a service account's namespace and name. Returns `None` for a name that the apiserver treats as an
/// ordinary user's.
pub fn service_account(user: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    (is_dns_label(namespace) && is_dns_subdomain(name)).then_some((namespace, name))
}
