//! The Secret that holds a token's hash.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    k8s::{Object, secret_text},
    rancher::hash::{Hash, HashError},
};

/// The cached form of a Secret. A Rancher hash is the only data that is kept.
#[derive(Debug, PartialEq)]
pub struct TokenSecret {
    pub hash: Result<Arc<Hash>, SecretDefect>,
    /// Whether the Secret is Opaque and has only the key `hash`. Rancher does not label its Secrets, so this
    /// shape is the only way to recognize them.
    pub has_ranchers_shape: bool,
    pub is_terminating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SecretDefect {
    #[error("there is no key `hash`")]
    NoHash,
    #[error("the Secret's type is not Opaque")]
    NotOpaque,
    #[error(transparent)]
    Hash(#[from] HashError),
}

impl TokenSecret {
    pub fn decode(object: &Object) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields {
            r#type: Option<String>,
            data: Value,
        }
        let Fields { r#type, data } = object.fields().unwrap_or_default();
        let is_opaque = r#type.is_none_or(|kind| kind == "Opaque");
        let hash = match secret_text(&data, "hash") {
            None => Err(SecretDefect::NoHash),
            // A GET by name must not accept a Secret that the watch's selector excludes.
            Some(_) if !is_opaque => Err(SecretDefect::NotOpaque),
            Some(hash) => hash.parse().map(Arc::new).map_err(SecretDefect::Hash),
        };
        let has_only_a_hash = data.as_object().is_some_and(|data| data.keys().eq(["hash"]));
        Self {
            hash,
            has_ranchers_shape: is_opaque && has_only_a_hash,
            is_terminating: object.is_terminating(),
        }
    }

    /// Decodes a Secret only if it holds a hash, so that nothing of other Secrets is kept.
    pub fn decode_if_hash(object: &Object) -> Option<Self> {
        Some(Self::decode(object)).filter(|secret| secret.hash.is_ok())
    }

    pub fn encode(hash: &str) -> Value {
        json!({"type": "Opaque", "data": {"hash": STANDARD.encode(hash)}})
    }
}
