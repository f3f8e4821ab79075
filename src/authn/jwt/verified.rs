//! What is kept of a JWT that passed.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;

use super::{key::Key, rules::Rules};
use crate::identity::Claims;

/// A JWT that passed.
pub struct Verified {
    pub claims: Arc<Claims>,
    pub expires_at: Timestamp,
    pub(super) signed: Arc<Signed>,
    /// The rules that `claims` came from.
    pub(super) rules: Arc<Rules>,
}

/// Enough of a token to judge it again under other rules, but not enough to present it.
pub(super) struct Signed {
    pub digest: Digest,
    pub issuer: String,
    pub key: Arc<Key>,
    pub payload: Box<[u8]>,
}

/// Stands for a token, which is then not kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(token: &str) -> Self {
        Self(digest(&SHA256, token.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }
}
