//! The fuzzing entry point for the JWT parsers.

use base64::Engine;

use super::{
    payload::Payload,
    token,
    token::{BASE64, SignedToken},
};

pub fn read(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    token::issuers(&text);
    let _ = SignedToken::parse(&text);

    let named = token::issuers(&format!("e30.{}.c2ln", BASE64.encode(input)));
    let Ok(payload) = Payload::parse(input) else { return };
    if let Some(issuer) = payload.get("iss").and_then(|issuer| issuer.as_str()) {
        // Otherwise a token of a configured issuer could be passed through.
        assert!(named.iter().any(|name| name == token::canonical(issuer)), "the issuer was not named");
    }
}
