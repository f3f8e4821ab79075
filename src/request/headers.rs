//! Which headers cross the proxy.
//!
//! Remove first, add last: whatever a client names in `Connection` is gone before the identity goes
//! in, so `Connection: Impersonate-User` cannot strip it and leave the request to run as the proxy.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::bearer::is_token_carrier;

pub const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const IMPERSONATE_PREFIX: &str = "impersonate-";

/// The comma-separated items of every line of a header (RFC 9110, 5.6.1).
pub fn list_items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let items =
        headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// RFC 9110, 7.6.1.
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

/// What the apiserver would take as a statement about who is calling, or from where.
fn speaks_for_the_caller(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(name, "authorization" | "x-forwarded-for" | "x-real-ip") || name.starts_with("x-remote-")
}

/// Set afresh for the next hop.
fn frames_the_request(name: &HeaderName) -> bool {
    matches!(name.as_str(), "host" | "expect" | "content-length")
}

/// `keep_impersonation` is for a token that is passed through: the apiserver then judges `--as` itself.
pub fn strip_request(headers: &mut HeaderMap, keep_impersonation: bool) {
    let is_impersonation = |name: &HeaderName| name.as_str().starts_with(IMPERSONATE_PREFIX);
    if headers.contains_key(header::CONNECTION) {
        remove_connection_options(headers, |name| keep_impersonation && is_impersonation(name));
    }
    remove_where(headers, |name| {
        is_hop_by_hop(name)
            || speaks_for_the_caller(name)
            || frames_the_request(name)
            || (is_impersonation(name) && !keep_impersonation)
    });
    if list_items(headers, header::SEC_WEBSOCKET_PROTOCOL).any(is_token_carrier) {
        let others =
            list_items(headers, header::SEC_WEBSOCKET_PROTOCOL).filter(|item| !is_token_carrier(item));
        match HeaderValue::from_bytes(&others.collect::<Vec<_>>().join(&b", "[..])) {
            Ok(others) if !others.is_empty() => headers.insert(header::SEC_WEBSOCKET_PROTOCOL, others),
            _ => headers.remove(header::SEC_WEBSOCKET_PROTOCOL),
        };
    }
}

pub fn strip_response(headers: &mut HeaderMap) {
    if headers.keys().any(is_hop_by_hop) {
        remove_connection_options(headers, |_| false);
        remove_where(headers, is_hop_by_hop);
    }
}

fn remove_connection_options(headers: &mut HeaderMap, spare: impl Fn(&HeaderName) -> bool) {
    let named = list_items(headers, header::CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    for name in named.filter(|name| !spare(name)).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    for name in headers.keys().filter(|name| unwanted(name)).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::testing::headers;

    #[test]
    fn only_the_token_leaves_the_websocket_subprotocols() {
        let carrier = "base64url.bearer.authorization.k8s.io.YTpi";
        let mut request =
            headers(&[("sec-websocket-protocol", &format!("a,{carrier}")), ("sec-websocket-protocol", "b")]);
        strip_request(&mut request, false);
        assert_eq!(request, headers(&[("sec-websocket-protocol", "a, b")]));
    }

    #[test]
    fn passing_through_never_drops_an_impersonation() {
        let mut request =
            headers(&[("connection", "impersonate-user"), ("impersonate-user", "u"), ("x-remote-user", "v")]);
        strip_request(&mut request, true);
        assert_eq!(request, headers(&[("impersonate-user", "u")]));
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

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
            let mut request = headers(&lines);
            strip_request(&mut request, false);
            prop_assert_eq!(request, headers(&[("accept", "kept")]));
        }
    }
}
