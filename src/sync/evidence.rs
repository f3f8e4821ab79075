//! Evidence that the downstream cluster is this Rancher's cluster of this id.
//!
//! A token that Rancher's mirror wrote and that Rancher lacks was revoked; unless the id or the Rancher is
//! the wrong one, and then every token looks like that. So such a copy is deleted or rekeyed only once
//! another has been found that Rancher does have: for this id, of the same user, with the same secret.
//! What `sync` created is no evidence, as it would have created that in any cluster.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::{error::SyncError, reader::Reader};
use crate::{
    k8s::Object,
    rancher::{ClusterId, Hash, PlainSecret, RancherToken, Scope, TokenKind},
};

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
    /// The witnesses that Rancher has for another cluster, with its id.
    of_others: Mutex<Vec<(Box<str>, Box<str>)>>,
}

impl Evidence {
    pub fn verdict(&self) -> Verdict {
        *self.verdict.lock()
    }

    pub fn has_dismissed(&self, witness: &Witness) -> bool {
        self.dismissed.lock().contains(witness)
    }

    /// Forgets the tokens that are no longer downstream, so that a cluster cannot fill memory by replacing them.
    pub fn forget_all_but(&self, is_downstream: impl Fn(&str) -> bool) {
        self.dismissed.lock().retain(|witness| is_downstream(&witness.name));
    }

    /// A token that Rancher has for another cluster and that `is_downstream` still, with that cluster's id.
    /// A token in common outweighs it: the cluster was then imported anew.
    pub fn token_of_another(&self, is_downstream: impl Fn(&str) -> bool) -> Option<(Box<str>, Box<str>)> {
        let mut of_others = self.of_others.lock();
        while of_others.pop_if(|(token, _)| !is_downstream(token)).is_some() {}
        of_others.last().filter(|_| self.verdict() != Verdict::Found).cloned()
    }

    /// Asks Rancher about each witness, until it shares one.
    pub async fn search(
        &self,
        reader: &impl Reader,
        id: &ClusterId,
        witnesses: Vec<Witness>,
    ) -> Result<(), SyncError> {
        let found = self.any_shared(reader, id, witnesses).await;
        *self.verdict.lock() = if matches!(found, Ok(true)) { Verdict::Found } else { Verdict::NotFound };
        found.map(drop)
    }

    async fn any_shared(
        &self,
        reader: &impl Reader,
        id: &ClusterId,
        witnesses: Vec<Witness>,
    ) -> Result<bool, SyncError> {
        for witness in witnesses {
            for kind in [TokenKind::Classic, TokenKind::Ext] {
                let Some(object) = reader.object(kind.into(), &witness.name).await? else { continue };
                if is_shared(kind, &object, id, &witness).await {
                    return Ok(true);
                }
                if let Some(Scope::Cluster(other)) = Scope::of(kind, &object)
                    && let Ok(other_id) = other.parse::<ClusterId>()
                    && other != id.as_str()
                    && is_shared(kind, &object, &other_id, &witness).await
                {
                    self.of_others.lock().push((witness.name.clone(), other.into()));
                }
            }
            self.dismissed.lock().insert(witness);
        }
        Ok(false)
    }

    /// Evidence that allows nothing of Rancher's to be deleted.
    pub fn withheld() -> Self {
        Self { verdict: Mutex::new(Verdict::NotFound), ..Self::default() }
    }

    #[cfg(test)]
    pub fn found() -> Self {
        Self { verdict: Mutex::new(Verdict::Found), ..Self::default() }
    }
}

/// Whether Rancher's `object` is the witness, for cluster `id`.
async fn is_shared(kind: TokenKind, object: &Object, id: &ClusterId, witness: &Witness) -> bool {
    let grant =
        RancherToken::decode_even_if_deleted(kind, object, Some(id)).and_then(|token| token.grant.ok());
    let Some(grant) = grant.filter(|grant| grant.validity.user == witness.user) else { return false };
    match PlainSecret::of(object) {
        Some(plain) => plain.matches(witness.hash.clone()).await,
        None => grant.hash.parse().as_ref() == Ok(&*witness.hash),
    }
}
