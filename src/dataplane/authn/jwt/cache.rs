//! The result of verifying a JWT, and the cache that keeps a signature from being verified on every request.
//!
//! Each version of the JWT file has its own cache. The reader must check the expiry and the signing key
//! again, because eviction only serves to free memory.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::{key::PublicKey, rules::Rules};
use crate::common::identity::Claims;

/// A verified JWT. It holds enough to check the token again under new rules, but not enough to present the
/// token.
pub struct Verified {
    pub claims: Arc<Claims>,
    pub expires_at: Timestamp,
    /// When the user last proved who they are to the issuer. Refreshing a JWT does not change this time.
    pub authenticated_at: Option<Timestamp>,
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

const MAX_BYTES: u64 = 32 << 20;
const LONGEST_STAY: Duration = Duration::from_hours(1);

pub struct VerifiedCache(moka::sync::Cache<Digest, Arc<Verified>>);

impl Default for VerifiedCache {
    fn default() -> Self {
        let builder = moka::sync::Cache::builder().max_capacity(MAX_BYTES).expire_after(AtExpiry);
        Self(builder.weigher(|_, verified: &Arc<Verified>| approximate_bytes(verified)).build())
    }
}

impl VerifiedCache {
    pub fn get(&self, digest: &Digest) -> Option<Arc<Verified>> {
        self.0.get(digest)
    }

    pub fn insert(&self, verified: Arc<Verified>) {
        self.0.insert(verified.digest, verified);
    }
}

fn approximate_bytes(verified: &Verified) -> u32 {
    let names = verified.claims.groups().len() + verified.claims.extra().len();
    (512 + verified.payload.len() + 128 * names).try_into().unwrap_or(u32::MAX)
}

struct AtExpiry;

impl moka::Expiry<Digest, Arc<Verified>> for AtExpiry {
    fn expire_after_create(&self, _: &Digest, verified: &Arc<Verified>, _: Instant) -> Option<Duration> {
        let left = Duration::try_from(verified.expires_at.duration_since(Timestamp::now()));
        Some(left.unwrap_or_default().min(LONGEST_STAY))
    }
}
