//! What is kept of a JWT that passed.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::{key::PublicKey, rules::Rules};
use crate::identity::Claims;

/// A verified JWT. It holds enough to check the token again under new rules, but not enough to present the
/// token.
pub struct Verified {
    pub claims: Arc<Claims>,
    pub expires_at: Timestamp,
    pub digest: Digest,
    pub issuer: String,
    pub(super) key: Arc<PublicKey>,
    pub(super) payload: Box<[u8]>,
    /// The result of the most recent rules that were applied to the token.
    pub(super) latest: Mutex<Mapped>,
}

impl Verified {
    /// Returns the JWT's own claims, before any mapping.
    pub fn raw_claims(&self) -> Value {
        serde_json::from_slice(&self.payload).unwrap_or_default()
    }
}

/// Mapped claims, and the rules that produced them.
#[derive(Clone)]
pub(super) struct Mapped {
    pub rules: Arc<Rules>,
    pub claims: Arc<Claims>,
}

/// A token's SHA-256 digest, which is stored in place of the token.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(token: &str) -> Self {
        Self(digest(&SHA256, token.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }
}
