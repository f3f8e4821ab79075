//! Parsing the three parts of a signed token (RFC 7515, section 7.1).

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::NO_PAD},
};
use jsonwebtoken::Algorithm as Library;
use serde::{Deserialize, de::IgnoredAny};

use super::error::invalid;
use crate::refusal::Refusal;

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
            return Err(invalid("it is not three parts of unpadded base64url"));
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
