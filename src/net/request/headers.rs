//! Filtering the headers that pass through the proxy.
//!
//! Headers are removed first and added last. The headers that a client lists in `Connection` are gone before
//! the identity is added, so `Connection: Impersonate-User` cannot remove the identity and make the request
//! run as the proxy.

use http::{HeaderMap, HeaderName, HeaderValue, header, request::Parts, uri::Authority};

use super::trusted::TrustedHeaders;
use crate::{common::identity::is_impersonation, net::outbound::is_host_and_port};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// The header that the apiserver adopts as the id of its own audit record.
pub const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");

/// Request headers from which all credentials and identity headers have been removed. Only [`strip_request`]
/// creates this type.
pub struct Stripped(HeaderMap);

/// The `Impersonate-*` headers that a caller sent. They are forwarded only together with the caller's own
/// token.
#[derive(Default)]
pub struct CallersImpersonation(HeaderMap);

/// The headers that the proxy itself sets for the next hop.
pub struct NextHop {
    pub forwarded_for: HeaderValue,
    pub content_length: Option<u64>,
    pub audit_id: Option<HeaderValue>,
    /// The protocol to switch to.
    pub upgrade: Option<HeaderValue>,
}

impl Stripped {
    pub fn with(mut self, hop: NextHop) -> Self {
        self.0.insert(X_FORWARDED_FOR, hop.forwarded_for);
        if let Some(length) = hop.content_length {
            self.0.insert(header::CONTENT_LENGTH, length.into());
        }
        if let Some(id) = hop.audit_id {
            self.0.insert(AUDIT_ID, id);
        }
        if let Some(protocol) = hop.upgrade {
            self.0.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            self.0.insert(header::UPGRADE, protocol);
        }
        self
    }

    pub fn remove_trusted(&mut self, trusted: &TrustedHeaders) {
        remove_where(&mut self.0, |name| trusted.may_include(name));
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.0
    }
}

impl CallersImpersonation {
    pub fn headers(&self) -> &HeaderMap {
        &self.0
    }
}

/// Returns the comma-separated items from all lines of a header (RFC 9110, section 5.6.1).
pub fn list_items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let items =
        headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// Returns whether the header is a hop-by-hop header (RFC 9110, section 7.6.1).
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// Returns whether the apiserver would read the caller's identity or address from the header.
fn is_identity_header(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "authorization" | "x-forwarded-for" | "x-real-ip") || name.starts_with("x-remote-")
}

/// Returns whether the proxy sets the header anew for the next hop.
fn frames_the_request(name: &HeaderName) -> bool {
    matches!(name.as_str(), "host" | "expect" | "content-length")
}

/// Removes every header that must not reach the apiserver together with the proxy's credential.
pub fn strip_request(mut headers: HeaderMap) -> (Stripped, CallersImpersonation) {
    // These headers are copied before `Connection` can remove them, so that an impersonation is never
    // ignored.
    let impersonation = headers.iter().filter(|(name, _)| is_impersonation(name));
    let impersonation = impersonation.map(|(name, value)| (name.clone(), value.clone())).collect();
    if headers.contains_key(header::CONNECTION) {
        remove_connection_options(&mut headers);
    }
    remove_where(&mut headers, |name| {
        is_hop_by_hop(name) || is_identity_header(name) || frames_the_request(name) || is_impersonation(name)
    });
    if list_items(&headers, header::SEC_WEBSOCKET_PROTOCOL).any(is_token_carrier) {
        let others =
            list_items(&headers, header::SEC_WEBSOCKET_PROTOCOL).filter(|item| !is_token_carrier(item));
        match HeaderValue::from_bytes(&others.collect::<Vec<_>>().join(&b", "[..])) {
            Ok(others) if !others.is_empty() => headers.insert(header::SEC_WEBSOCKET_PROTOCOL, others),
            _ => headers.remove(header::SEC_WEBSOCKET_PROTOCOL),
        };
    }
    (Stripped(headers), CallersImpersonation(impersonation))
}

pub fn strip_response(headers: &mut HeaderMap) {
    if headers.keys().any(is_hop_by_hop) {
        remove_connection_options(headers);
        remove_where(headers, is_hop_by_hop);
    }
}

fn remove_connection_options(headers: &mut HeaderMap) {
    let named = list_items(headers, header::CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    for name in named.collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    for name in headers.keys().filter(|name| unwanted(name)).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// The prefix of a WebSocket subprotocol that carries a token. Browsers send tokens this way because they
/// cannot set a WebSocket's headers.
pub(super) const WEBSOCKET_PREFIX: &[u8] = b"base64url.bearer.authorization.k8s.io.";

fn is_token_carrier(protocol: &[u8]) -> bool {
    protocol.starts_with(WEBSOCKET_PREFIX)
}

pub fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Returns the host and port that the caller requested, if they are well-formed.
pub fn callers_host(head: &Parts) -> Option<Authority> {
    let named = || head.headers.get(header::HOST)?.as_bytes().try_into().ok();
    head.uri.authority().cloned().or_else(named).filter(is_host_and_port)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::common::util::testing::headers;

    #[test]
    fn only_the_token_leaves_the_websocket_subprotocols() {
        let carrier = "base64url.bearer.authorization.k8s.io.YTpi";
        let request =
            headers(&[("sec-websocket-protocol", &format!("a,{carrier}")), ("sec-websocket-protocol", "b")]);
        assert_eq!(strip_request(request).0.0, headers(&[("sec-websocket-protocol", "a, b")]));
    }

    #[test]
    fn passing_through_never_drops_an_impersonation() {
        let request =
            headers(&[("connection", "impersonate-user"), ("impersonate-user", "u"), ("x-remote-user", "v")]);
        let (stripped, impersonation) = strip_request(request);
        assert!(stripped.0.is_empty());
        assert_eq!(impersonation.0, headers(&[("impersonate-user", "u")]));
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn nothing_that_speaks_for_the_caller_survives(
            names in prop::collection::vec(
                "Impersonate-[A-Za-z%-]{0,9}|X-Remote-[a-z]{0,5}|Authorization|X-Real-Ip|X-Forwarded-For|TE|Upgrade|x-a|x-b",
                0..12,
            ),
            first_option in "( *X-A *,?)?,*",
        ) {
            let mut lines: Vec<_> = names.iter().map(|name| (name.as_str(), "value")).collect();
            lines.extend([("connection", first_option.as_str()), ("connection", "é, x-a,\tx-b"), ("accept", "kept")]);
            prop_assert_eq!(strip_request(headers(&lines)).0.0, headers(&[("accept", "kept")]));
        }
    }
}
