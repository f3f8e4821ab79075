//! The result of planning one key.

use std::{
    hash::{DefaultHasher, Hasher},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    resources::rancher::{Hash, ace::TokenEntry},
    sync::{
        skip::Skip,
        step::{Step, Verb},
    },
};

/// The time within which two disappearances of an object show that a controller is deleting it.
const CONTEST: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Plan {
    /// The writes, in order. Writes to Rancher come last, so that their failure delays nothing.
    pub steps: Vec<Step>,
    /// For a mirrored token, the objects that the proxy will see after the writes.
    pub mirrored: Option<TokenEntry>,
    pub skip: Option<Skip>,
    /// Whether the user's copy may not be written and differs from Rancher.
    pub user_differs: bool,
    /// Whether the user has no `UserAttribute`, so that Rancher's own mirror would make none of these writes.
    pub lacks_attribute: bool,
}

/// The state that is carried from one plan of a key to the next.
#[derive(Clone, Default)]
pub struct Notes {
    /// `sync`'s own hash and another hash that were found to be of the same secret.
    pub(super) same_secret: Option<(Box<str>, Arc<Hash>)>,
    /// Whether Rancher has already seen the refresh that the downstream copy requests.
    pub(super) refresh_is_known: bool,
    /// The times at which `sync` last created the object, newest first.
    creations: [Option<Instant>; 2],
    /// Whether `sync` has stopped creating the object because another controller keeps deleting it.
    pub(super) has_yielded: bool,
}

impl Notes {
    pub fn wrote(&mut self, step: &Step) {
        if step.verb == Verb::Create {
            self.creations = [Some(Instant::now()), self.creations[0]];
        }
    }

    /// Returns whether the missing object has recently been created twice.
    pub(super) fn is_contested(&self) -> bool {
        self.creations[1].is_some_and(|earlier| earlier.elapsed() < CONTEST)
    }
}

/// Hashes what Rancher wants, so that a real change can be distinguished from a stale view.
pub(super) fn fingerprint(wanted: impl std::hash::Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    wanted.hash(&mut hasher);
    hasher.finish()
}
