//! What planning gives.

use std::{
    hash::{DefaultHasher, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    rancher::{Hash, ace::Entry},
    sync::{
        skip::Skip,
        step::{Step, Verb},
    },
};

/// An object that vanishes twice within this time is being deleted by a controller.
const CONTEST: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Plan {
    /// In order. Reports to Rancher come last, so that their failure holds up nothing.
    pub steps: Vec<Step>,
    /// For a token that is mirrored, what the proxy finds once the steps are taken.
    pub mirrored: Option<Entry>,
    pub skip: Option<Skip>,
    /// A user whose copy may not be written, and is not as Rancher has it.
    pub user_differs: bool,
    /// The user has no `UserAttribute`, so Rancher's own mirror would take none of these steps.
    pub lacks_attribute: bool,
}

/// What one plan leaves for the next.
#[derive(Clone, Default)]
pub struct Notes {
    /// (our hash, another hash) that were found to be of the same secret.
    pub(super) same_secret: Option<(Box<str>, Arc<Hash>)>,
    /// Rancher has been seen to know of the refresh that downstream asks for.
    pub(super) refresh_is_known: bool,
    /// When we last created the object, and the time before.
    creations: [Option<Instant>; 2],
    /// We have stopped creating it, since somebody else keeps deleting it.
    pub(super) has_yielded: bool,
}

impl Notes {
    pub fn wrote(&mut self, step: &Step) {
        if step.verb == Verb::Create {
            self.creations = [Some(Instant::now()), self.creations[0]];
        }
    }

    /// Whether the object, which is missing, has just been created twice.
    pub(super) fn is_contested(&self) -> bool {
        self.creations[1].is_some_and(|earlier| earlier.elapsed() < CONTEST)
    }
}

/// A digest of what Rancher wants, by which news is told from a view that is behind.
pub(super) fn fingerprint(wanted: impl std::hash::Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    wanted.hash(&mut hasher);
    hasher.finish()
}
