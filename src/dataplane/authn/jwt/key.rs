//! An issuer's public keys (RFC 7517), and the algorithms that Kubernetes allows with them.

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use base64::Engine;
use jsonwebtoken::{Algorithm as Library, DecodingKey};
use serde_json::Value;

use super::token::{Algorithm, BASE64, SignedToken};

const RSA_BYTES: std::ops::RangeInclusive<usize> = 256..=1024;

#[derive(PartialEq, Eq)]
pub struct PublicKey {
    id: Option<String>,
    material: Material,
}

/// The key material. Elliptic curve points are uncompressed, as in SEC 1.
#[derive(PartialEq, Eq)]
enum Material {
    Rsa { modulus: Vec<u8>, exponent: Vec<u8> },
    P256(Vec<u8>),
    P384(Vec<u8>),
    P521(Vec<u8>),
}

impl PublicKey {
    /// Parses a JWK. Returns `None` if no allowed algorithm can use the key, or if its private part is
    /// published too.
    pub fn from_jwk(jwk: &Value) -> Option<Self> {
        let bytes = |name: &str| BASE64.decode(jwk[name].as_str()?.trim_end_matches('=')).ok();
        let number = |name| Some(bytes(name)?.into_iter().skip_while(|&byte| byte == 0).collect::<Vec<_>>());
        let point = |size: usize| {
            let x = bytes("x")?;
            let y = bytes("y")?;
            (x.len() == size && y.len() == size).then(|| [vec![4], x, y].concat())
        };
        let material = match (jwk["kty"].as_str()?, jwk["crv"].as_str()) {
            _ if !jwk["d"].is_null() => return None,
            ("RSA", _) => Material::Rsa {
                modulus: number("n").filter(|modulus| RSA_BYTES.contains(&modulus.len()))?,
                exponent: number("e").filter(|exponent| !exponent.is_empty())?,
            },
            ("EC", Some("P-256")) => Material::P256(point(32)?),
            ("EC", Some("P-384")) => Material::P384(point(48)?),
            ("EC", Some("P-521")) => Material::P521(point(66)?),
            _ => return None,
        };
        Some(Self { id: jwk["kid"].as_str().map(Into::into), material })
    }

    /// Returns whether the token's `kid` selects this key. A token without a `kid` may be signed by any key.
    pub fn is_named_by(&self, token: &SignedToken) -> bool {
        token.key_id.is_none() || token.key_id == self.id
    }

    pub fn signed(&self, token: &SignedToken) -> bool {
        let message = token.message.as_bytes();
        let (key, algorithm) = match (&self.material, token.algorithm) {
            (Material::Rsa { modulus, exponent }, Algorithm::Rsa(algorithm)) => {
                (DecodingKey::from_rsa_raw_components(modulus, exponent), algorithm)
            }
            (Material::P256(point), Algorithm::Es256) => (DecodingKey::from_ec_der(point), Library::ES256),
            (Material::P384(point), Algorithm::Es384) => (DecodingKey::from_ec_der(point), Library::ES384),
            // jsonwebtoken has no ES512.
            (Material::P521(point), Algorithm::Es512) => {
                let key = UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point);
                return key.verify(message, &token.signature).is_ok();
            }
            _ => return false,
        };
        jsonwebtoken::crypto::verify(&BASE64.encode(&token.signature), message, &key, algorithm)
            .unwrap_or(false)
    }
}
