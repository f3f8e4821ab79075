//! Finding the bearer token in a request.

use std::borrow::Cow;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderValue, header};

use super::headers::{WEBSOCKET_PREFIX, list_items};
use crate::common::refusal::{Reason, Refusal};

/// Returns the request's bearer token, if the request has a credential. A malformed credential is an error
/// and never "no credential", because a client certificate could otherwise be used in its place.
pub fn bearer_token(headers: &HeaderMap) -> Result<Option<Cow<'_, str>>, Refusal> {
    let unreadable = |message| Refusal::new(Reason::NoCredential, message);
    let mut authorizations = headers.get_all(header::AUTHORIZATION).iter();
    let token = match (authorizations.next(), authorizations.next()) {
        (Some(_), Some(_)) => return Err(unreadable("the request has more than one Authorization header")),
        (Some(value), None) if !is_empty_bearer(value) => {
            let parts = str::from_utf8(value.as_bytes()).ok().and_then(|value| value.split_once(' '));
            let bearer = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            bearer.map(|(_, token)| Cow::Borrowed(token.trim_ascii()))
        }
        _ => {
            let protocols = list_items(headers, header::SEC_WEBSOCKET_PROTOCOL);
            let mut carriers = protocols.filter_map(|protocol| protocol.strip_prefix(WEBSOCKET_PREFIX));
            let Some(encoded) = carriers.next() else { return Ok(None) };
            if carriers.next().is_some() {
                return Err(unreadable(
                    "the request has more than one token among its WebSocket subprotocols",
                ));
            }
            URL_SAFE_NO_PAD
                .decode(encoded)
                .ok()
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .map(Cow::Owned)
        }
    };
    let token = token.filter(|token| !token.trim_ascii().is_empty());
    token.map(Some).ok_or_else(|| unreadable("the request's credential is not a bearer token"))
}

/// Returns whether the header is only `Bearer`, which some clients send beside a certificate. Such a header
/// is not a credential.
pub fn is_empty_bearer(authorization: &HeaderValue) -> bool {
    authorization.as_bytes().trim_ascii().eq_ignore_ascii_case(b"bearer")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::common::util::testing::headers;

    fn token(lines: &[(&str, &str)]) -> Result<Option<String>, Reason> {
        bearer_token(&headers(lines))
            .map(|token| token.map(Cow::into_owned))
            .map_err(|refusal| refusal.reason)
    }

    #[test]
    fn an_unreadable_credential_is_not_an_absent_one() {
        assert_eq!(token(&[("sec-websocket-protocol", "v5.channel.k8s.io")]), Ok(None));
        for value in ["", "Basic", "Basic YTpi", "a:b"] {
            assert_eq!(token(&[("authorization", value)]), Err(Reason::NoCredential), "{value:?}");
        }
        assert!(token(&[("authorization", "Bearer a"), ("authorization", "Bearer b")]).is_err());
        assert!(token(&[("sec-websocket-protocol", "base64url.bearer.authorization.k8s.io.***")]).is_err());
    }

    #[test]
    fn an_empty_bearer_is_no_credential() {
        for value in ["Bearer", "bearer  "] {
            assert_eq!(token(&[("authorization", value)]), Ok(None), "{value:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn a_token_arrives_whole_either_way(scheme in "[Bb][Ee]arer {1,2}", secret in "[!-~é]{1,60}") {
            prop_assert_eq!(token(&[("authorization", &format!("{scheme}{secret}"))]), Ok(Some(secret.clone())));
            let protocols = format!("a, base64url.bearer.authorization.k8s.io.{} ,b", URL_SAFE_NO_PAD.encode(&secret));
            prop_assert_eq!(token(&[("sec-websocket-protocol", &protocols)]), Ok(Some(secret)));
        }
    }
}
