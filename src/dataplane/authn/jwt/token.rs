//! Parsing the three parts of a signed token (RFC 7515, section 7.1).
//!
//! A token that names no configured issuer may be passed through to the apiserver. With a strict parser here,
//! a token that this parser rejects but the apiserver accepts would bypass the proxy's rules. This scan
//! therefore never fails. Its result only selects the issuer, and `token` and `payload` then parse strictly.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::NO_PAD},
};
use jsonwebtoken::Algorithm as Library;
use serde::{Deserialize, de::IgnoredAny};

use super::error::invalid;
use crate::common::refusal::Refusal;

/// The base64 engine for JWTs. Like Go's, it ignores the spare bits of the last digit.
pub const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));

/// A token's header. Keys and URLs in the header (`jwk`, `jku`, `x5c`, `x5u`) are never read.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<Vec<IgnoredAny>>,
}

/// A well-formed token whose signature has not been verified.
pub struct SignedToken {
    pub algorithm: Algorithm,
    pub key_id: Option<String>,
    pub payload: Box<[u8]>,
    /// The text that the signature covers.
    pub message: String,
    pub signature: Vec<u8>,
}

impl SignedToken {
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let parts = text.splitn(4, '.').map(|part| BASE64.decode(part).ok()).collect::<Option<Vec<_>>>();
        let Some([header, payload, signature]) = parts.and_then(|parts| <[_; 3]>::try_from(parts).ok())
        else {
            return Err(invalid("the token is not three parts of unpadded base64url"));
        };
        let message = format!("{}.{}", BASE64.encode(&header), BASE64.encode(&payload));
        // The first character is checked because serde would also accept a list for a struct.
        let header =
            serde_json::from_slice::<Header>(&header).ok().filter(|_| header.trim_ascii().starts_with(b"{"));
        let header = header.ok_or_else(|| invalid("its header is malformed"))?;
        if header.crit.is_some_and(|extensions| !extensions.is_empty()) {
            return Err(invalid("its header demands an extension (crit)"));
        }
        let algorithm = Algorithm::named(&header.alg)
            .ok_or_else(|| invalid("its signing algorithm is not RS, PS or ES with 256, 384 or 512"))?;
        let key_id = header.kid.filter(|id| !id.is_empty());
        Ok(Self { algorithm, key_id, payload: payload.into(), message, signature })
    }
}

/// A signing algorithm. Only asymmetric algorithms are allowed, because anyone who can verify with a shared
/// secret can also sign.
#[derive(Clone, Copy)]
pub enum Algorithm {
    Rsa(Library),
    Es256,
    Es384,
    Es512,
}

impl Algorithm {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "RS256" | "RS384" | "RS512" | "PS256" | "PS384" | "PS512" => name.parse().ok().map(Self::Rsa),
            "ES256" => Some(Self::Es256),
            "ES384" => Some(Self::Es384),
            "ES512" => Some(Self::Es512),
            _ => None,
        }
    }
}

/// A JWT has three segments. The limit also allows for a stray dot or two.
const MAX_SEGMENTS: usize = 5;

pub fn issuers(token: &str) -> Vec<String> {
    let segments = token.split('.').filter(|segment| !segment.is_empty()).take(MAX_SEGMENTS);
    segments.flat_map(|segment| issuers_in(&decode_loosely(segment))).collect()
}

/// Returns the issuer's URL in its configured form. Google may omit the scheme, and the apiserver allows that
/// only for Google.
pub fn canonical(issuer: &str) -> &str {
    if issuer == "accounts.google.com" { "https://accounts.google.com" } else { issuer }
}

/// Returns whether Go would match the JSON key `key` to the field `name`. Go uses Unicode case folding, under
/// which `ſ` equals `s`.
pub fn is_spelling_of(name: &str, key: &str) -> bool {
    key.chars().map(|c| if c == 'ſ' { 's' } else { c.to_ascii_lowercase() }).eq(name.chars())
}

/// Decodes either base64 alphabet, and skips all other characters.
fn decode_loosely(segment: &str) -> String {
    let digits = segment.bytes().filter_map(|byte| match byte {
        b'+' | b'-' => Some(b'-'),
        b'/' | b'_' => Some(b'_'),
        _ => byte.is_ascii_alphanumeric().then_some(byte),
    });
    let mut digits: Vec<u8> = digits.collect();
    if digits.len() % 4 == 1 {
        digits.pop();
    }
    String::from_utf8_lossy(&BASE64.decode(digits).unwrap_or_default()).into_owned()
}

/// Returns every string under an `iss` key of the outermost object.
fn issuers_in(json: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut depth = 0usize;
    let mut under_iss = false;
    let mut rest = json;
    while let Some(at) = rest.find(['{', '}', '"']) {
        rest = &rest[at..];
        let (piece, after) = rest.split_at(if rest.starts_with('"') { string_length(rest) } else { 1 });
        let text = || serde_json::from_str::<String>(piece).ok();
        match piece {
            "{" => depth += 1,
            "}" => depth = depth.saturating_sub(1),
            _ if depth != 1 => {}
            _ if after.trim_start().starts_with(':') => {
                under_iss = text().is_some_and(|key| is_spelling_of("iss", &key));
            }
            _ if under_iss => found.extend(text().map(|issuer| canonical(&issuer).to_owned())),
            _ => {}
        }
        rest = after;
    }
    found
}

/// Returns the length of the string at the start of `json`, including its quotes.
fn string_length(json: &str) -> usize {
    let mut escaped = false;
    let is_end = |byte: u8| {
        let is_end = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        is_end
    };
    json.bytes().skip(1).position(is_end).map_or(json.len(), |end| end + 2)
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn named(payload: impl AsRef<[u8]>) -> Vec<String> {
        issuers(&format!("e30.{}.c2ln", BASE64.encode(payload)))
    }

    #[test]
    fn a_damaged_payload_still_names_its_issuer() {
        let deep = format!(r#"{{"a": {}{}, "iss": "us"}}"#, "[".repeat(9999), "]".repeat(9999));
        let payloads: [&[u8]; _] = [
            br#"{"iss": "us", "exp": "#,
            br#"{"a": nonsense, "iss": "us"}"#,
            br#"{"\ud800": 1e999, "\u0069ss" : "u\u0073"}"#,
            br#"{"iss": "them", "iss": "us"}"#,
            br#"{"iss": "us", "iss": "them"}"#,
            br#"{"a": "\\", "ISS": ["us"]}"#,
            b"{\"a\": \"\xff\", \"i\xc5\xbfs\": \"us\"}",
            deep.as_bytes(),
        ];
        for payload in payloads {
            assert!(named(payload).contains(&"us".into()), "{:.80}", String::from_utf8_lossy(payload));
        }
    }

    #[test]
    fn a_damaged_envelope_still_names_its_issuer() {
        let payload = STANDARD.encode(r#"{"a":"???>>>", "iss":"us"}"#);
        for token in ["e30.@", ".@.", "!.@.!", "e30.@.c2ln.more", "e30..@.c2ln", "@"] {
            assert_eq!(issuers(&token.replace('@', &payload)), ["us"], "{token}");
        }
    }

    #[test]
    fn an_issuer_that_is_only_mentioned_is_not_named() {
        let payload = json!({"act": {"iss": "us"}, "iss": "them", "aud": ["us"], "note": r#""iss":"us""#});
        assert_eq!(named(payload.to_string()), ["them"]);
        assert_eq!(named(r#"{"iss": "accounts.google.com"}"#), ["https://accounts.google.com"]);
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn sound_json_names_exactly_its_issuer(noise in r#"[{}\[\]":,\\ isé]{0,20}"#, issuer in "(?s).{0,20}") {
            let payload = json!({format!("x{noise}"): {"iss": noise}, "iss": issuer, "z": [noise]});
            prop_assert_eq!(named(payload.to_string()), [issuer]);
        }

        #[test]
        fn no_text_is_a_problem(text in r#"[{}":,\\ isé.]{0,60}"#) {
            prop_assert!(issuers(&text).len() + named(&text).len() <= text.len());
        }
    }
}
