//! Evidence that the downstream cluster is this Rancher's cluster of this id.
//!
//! A token that Rancher's mirror wrote and that Rancher lacks was revoked; unless the id or the Rancher is
//! the wrong one, and then every token looks like that. So such a copy is deleted or rekeyed only once
//! another has been found that Rancher does have: for this id, of the same user, with the same secret.
//! What `sync` created is no evidence, as it would have created that in any cluster.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::{clusters::Clusters, error::SyncError};
use crate::rancher::{Hash, PlainSecret, RancherToken, TokenKind};

/// The most tokens that one search asks Rancher about.
pub const MAX_WITNESSES: usize = 500;

/// A token that Rancher's mirror wrote downstream.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Witness {
    pub name: Box<str>,
    pub user: Box<str>,
    pub hash: Arc<Hash>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Verdict {
    #[default]
    NotSearched,
    NotFound,
    Found,
}

/// What is known for one list of the downstream tokens.
#[derive(Default)]
pub struct Evidence {
    verdict: Mutex<Verdict>,
    /// Rancher makes a token before its mirror copies it, so one that it did not share it never will.
    dismissed: Mutex<HashSet<Witness>>,
}

impl Evidence {
    pub fn verdict(&self) -> Verdict {
        *self.verdict.lock()
    }

    pub fn has_dismissed(&self, witness: &Witness) -> bool {
        self.dismissed.lock().contains(witness)
    }

    /// Asks Rancher about each witness, until it shares one.
    pub async fn search(&self, clusters: &Clusters, witnesses: Vec<Witness>) -> Result<(), SyncError> {
        let found = self.any_shared(clusters, witnesses).await;
        *self.verdict.lock() = if matches!(found, Ok(true)) { Verdict::Found } else { Verdict::NotFound };
        found.map(drop)
    }

    async fn any_shared(&self, clusters: &Clusters, witnesses: Vec<Witness>) -> Result<bool, SyncError> {
        for witness in witnesses {
            for kind in [TokenKind::Classic, TokenKind::Ext] {
                if is_shared(clusters, kind, &witness).await? {
                    return Ok(true);
                }
            }
            self.dismissed.lock().insert(witness);
        }
        Ok(false)
    }

    #[cfg(test)]
    pub fn found() -> Self {
        Self { verdict: Mutex::new(Verdict::Found), ..Self::default() }
    }
}

async fn is_shared(clusters: &Clusters, kind: TokenKind, witness: &Witness) -> Result<bool, SyncError> {
    let Some(object) = clusters.object(kind.into(), &witness.name).await? else { return Ok(false) };
    let grant =
        RancherToken::decode_even_if_deleted(kind, &object, &clusters.id).and_then(|token| token.grant.ok());
    let Some(grant) = grant.filter(|grant| grant.validity.user == witness.user) else { return Ok(false) };
    Ok(match PlainSecret::of(&object) {
        Some(plain) => plain.matches(witness.hash.clone()).await,
        None => grant.hash.parse().as_ref() == Ok(&*witness.hash),
    })
}
