//! A cache of verified tokens, so that a signature is verified once and not on every request.
//!
//! Each version of the JWT file has its own cache. The reader must check the expiry and the signing key
//! again, because eviction only serves to free memory.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::verified::{Digest, Verified};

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
