//! The rules of constrained impersonation (KEP-5284), which Kubernetes enables from 1.36.
//!
//! The apiserver authorizes the verb `impersonate` once for each group of each request. It authorizes
//! `impersonate:user-info` once for all groups, and caches the result. The headers are the same for both verbs,
//! and the apiserver first tries the verb that last succeeded for the proxy's account. Every constrained request
//! therefore carries an extra under `ace-proxy.internal/`, which RBAC grants only for the new verb, so that
//! the apiserver cannot stay with the old one.

use http::{HeaderName, HeaderValue};

use super::name::ExtraKey;

/// The RBAC verbs with which the apiserver authorizes the proxy to impersonate a user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImpersonationMode {
    /// The verb `impersonate`. Kubernetes calls this mode legacy.
    Legacy,
    /// The verbs `impersonate:user-info` and `impersonate-on:user-info:VERB`.
    Constrained,
}

impl ImpersonationMode {
    pub fn label(self) -> &'static str {
        match self {
            Self::Legacy => "legacy",
            Self::Constrained => "constrained",
        }
    }

    /// Returns the verb that must be granted on users, groups, uids and extras.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Legacy => "impersonate",
            Self::Constrained => "impersonate:user-info",
        }
    }
}

/// The value of [`ExtraKey::CONSTRAINED`].
pub(super) const CONSTRAINED_VALUE: HeaderValue = HeaderValue::from_static("true");

const fn extra_key(header: &'static str) -> ExtraKey {
    ExtraKey(HeaderName::from_static(header))
}

impl ExtraKey {
    /// The extra that is added to a constrained request that has no other extra under `ace-proxy.internal/`.
    pub const CONSTRAINED: Self = extra_key("impersonate-extra-ace-proxy.internal%2fconstrained");

    /// Returns the key that replaces one of the proxy's own keys in a constrained request, because the
    /// apiserver refuses a key without a domain there. Returns `None` for any other key.
    pub fn with_domain(&self) -> Option<Self> {
        Some(match self.escaped() {
            "principalid" => const { extra_key("impersonate-extra-ace-proxy.internal%2fprincipalid") },
            "username" => const { extra_key("impersonate-extra-ace-proxy.internal%2fusername") },
            "requesttokenid" => const { extra_key("impersonate-extra-ace-proxy.internal%2frequesttokenid") },
            "impersonator" => const { extra_key("impersonate-extra-ace-proxy.internal%2fimpersonator") },
            _ => return None,
        })
    }
}
