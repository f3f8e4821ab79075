//! A stand-in OpenID provider that signs whatever it is told to.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use aws_lc_rs::{
    rand::SystemRandom,
    rsa::KeySize,
    signature::{self, EcdsaKeyPair, KeyPair, RsaEncoding, RsaKeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::setup::{now, with};
use crate::support::{Answer, Authority, StandIn, unique};

pub const DISCOVERY: &str = "/.well-known/openid-configuration";
/// The value that leaves a claim out.
pub const ABSENT: &str = "(absent)";

static RSA: LazyLock<RsaKeyPair> = LazyLock::new(|| RsaKeyPair::generate(KeySize::Rsa2048).unwrap());

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

#[derive(Clone)]
pub struct Key {
    pub id: String,
    pub algorithm: &'static str,
    /// The ECDSA key pair. `None` stands for the one RSA key, which is slow to make.
    curve: Option<Arc<EcdsaKeyPair>>,
}

impl Key {
    pub fn new(algorithm: &'static str) -> Self {
        let curve = match algorithm {
            "ES256" => Some(&signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            "ES384" => Some(&signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            "ES512" => Some(&signature::ECDSA_P521_SHA512_FIXED_SIGNING),
            _ => None,
        };
        Self {
            id: unique("key"),
            algorithm,
            curve: curve.map(|curve| EcdsaKeyPair::generate(curve).unwrap().into()),
        }
    }

    pub fn jwk(&self) -> Value {
        let Some(pair) = &self.curve else {
            let modulus = encode(RSA.public_key().modulus().big_endian_without_leading_zero());
            return json!({"kty": "RSA", "kid": self.id, "n": modulus, "e": "AQAB"});
        };
        let point = &pair.public_key().as_ref()[1..];
        let (x, y) = point.split_at(point.len() / 2);
        let curve = self.algorithm.replace("ES", "P-").replace("512", "521");
        json!({"kty": "EC", "kid": self.id, "crv": curve, "x": encode(x), "y": encode(y)})
    }

    pub fn sign(&self, payload: impl ToString) -> String {
        self.sign_with(json!({"alg": self.algorithm, "kid": self.id}), payload)
    }

    pub fn sign_with(&self, header: Value, payload: impl ToString) -> String {
        let message = format!("{}.{}", encode(header.to_string()), encode(payload.to_string()));
        if let Some(pair) = &self.curve {
            return format!(
                "{message}.{}",
                encode(pair.sign(&SystemRandom::new(), message.as_bytes()).unwrap())
            );
        }
        let padding: &'static dyn RsaEncoding = match self.algorithm {
            "RS256" => &signature::RSA_PKCS1_SHA256,
            "RS384" => &signature::RSA_PKCS1_SHA384,
            "RS512" => &signature::RSA_PKCS1_SHA512,
            "PS256" => &signature::RSA_PSS_SHA256,
            "PS384" => &signature::RSA_PSS_SHA384,
            _ => &signature::RSA_PSS_SHA512,
        };
        let mut signature = vec![0; RSA.public_modulus_len()];
        RSA.sign(padding, &SystemRandom::new(), message.as_bytes(), &mut signature).unwrap();
        format!("{message}.{}", encode(signature))
    }
}

/// What the provider serves now.
#[derive(Default)]
pub struct Published {
    pub discovery: Value,
    pub keys: Vec<Value>,
    /// An answer that every request gets in place of the right one.
    pub fault: Option<Answer>,
}

pub struct Issuer {
    pub url: String,
    pub key: Key,
    pub server: StandIn,
    authority: String,
    published: Arc<Mutex<Published>>,
}

impl Issuer {
    pub fn start(ca: &Authority) -> Self {
        let published = Arc::<Mutex<Published>>::default();
        let served = published.clone();
        let server = StandIn::https(&ca.issue("issuer"), move |head| {
            let served = served.lock().unwrap();
            served.fault.clone().unwrap_or_else(|| match head.uri.path() {
                DISCOVERY => Answer::Text(200, served.discovery.to_string()),
                "/keys" => Answer::Text(200, json!({"keys": served.keys}).to_string()),
                _ => Answer::Text(404, String::new()),
            })
        });
        let url = server.url.clone();
        let key = Key::new("ES256");
        let discovery = json!({"issuer": url, "jwks_uri": format!("{url}/keys")});
        *published.lock().unwrap() = Published { discovery, keys: vec![key.jwk()], fault: None };
        Self { url, key, server, authority: ca.pem(), published }
    }

    /// Gives the issuer another name, which is never contacted: its entry has a `discoveryURL`.
    pub fn named(self, url: &str) -> Self {
        self.published().discovery["issuer"] = url.into();
        Self { url: url.into(), ..self }
    }

    pub fn published(&self) -> MutexGuard<'_, Published> {
        self.published.lock().unwrap()
    }

    pub fn add_key(&self, algorithm: &'static str) -> Key {
        let key = Key::new(algorithm);
        self.published().keys.push(key.jwk());
        key
    }

    pub fn key_fetches(&self) -> usize {
        self.server.seen("/keys").len()
    }

    /// An entry of the file's `jwt` list: `rules`, pointed at this provider.
    pub fn entry(&self, mut rules: Value) -> Value {
        let mut issuer =
            json!({"url": self.url, "audiences": ["ace"], "certificateAuthority": self.authority});
        if self.url != self.server.url {
            issuer["discoveryURL"] = format!("{}{DISCOVERY}", self.server.url).into();
        }
        rules["issuer"] = with(issuer, rules.get("issuer").cloned().unwrap_or(json!({})));
        rules
    }

    /// Good claims, but for `changes`.
    pub fn claims(&self, changes: Value) -> Value {
        let mut claims =
            with(json!({"iss": self.url, "aud": "ace", "sub": "someone", "exp": now() + 3600}), changes);
        claims.as_object_mut().unwrap().retain(|_, value| value != ABSENT);
        claims
    }

    pub fn sign(&self, changes: Value) -> String {
        self.key.sign(self.claims(changes))
    }
}
