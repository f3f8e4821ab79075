//! What planning gives.

use std::{
    hash::{DefaultHasher, Hasher},
    sync::Arc,
};

use crate::{
    rancher::{Hash, ace::Entry},
    sync::{skip::Skip, step::Step},
};

#[derive(Default)]
pub struct Plan {
    /// In order. Reports to Rancher come last, so that their failure holds up nothing.
    pub steps: Vec<Step>,
    /// For a token that is mirrored, what the proxy finds once the steps are taken.
    pub mirrored: Option<Entry>,
    pub skip: Option<Skip>,
    /// A user whose copy may not be written, and is not as Rancher has it.
    pub user_differs: bool,
}

/// What one plan leaves for the next.
#[derive(Clone, Default)]
pub struct Notes {
    /// (our hash, another hash) that were found to be of the same secret.
    pub(super) same_secret: Option<(Box<str>, Arc<Hash>)>,
    /// Rancher has been seen to know of the refresh that downstream asks for.
    pub(super) refresh_is_known: bool,
}

/// A digest of what Rancher wants, by which news is told from a view that is behind.
pub(super) fn fingerprint(wanted: impl std::hash::Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    wanted.hash(&mut hasher);
    hasher.finish()
}
