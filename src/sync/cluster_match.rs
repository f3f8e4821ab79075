//! Verifying that the downstream cluster is the one that this Rancher knows under this id.
//!
//! A token that Rancher's mirror wrote and that Rancher lacks has been revoked, unless `sync` was given the
//! wrong id or the wrong Rancher, in which case every token looks revoked. Such a copy is therefore deleted
//! or given a new hash only after a *shared token* has been found: one that Rancher's mirror wrote, and that
//! Rancher has for this id with the same user and secret. A token that `sync` created does not count, because
//! `sync` would have created it in any cluster.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::{error::SyncError, reader::Reader};
use crate::{
    apiserver::client::Object,
    resources::rancher::{ClusterId, Hash, PlainSecret, RancherToken, Scope, TokenKind},
};

/// The maximum number of tokens that one search looks up in Rancher.
pub const MAX_CANDIDATES: usize = 500;

/// A token that Rancher's mirror wrote downstream, and that may be shared with Rancher.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CandidateToken {
    pub name: Box<str>,
    pub user: Box<str>,
    pub hash: Arc<Hash>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SearchResult {
    #[default]
    NotSearched,
    NotFound,
    Found,
}

/// The state of the search for a shared token, for one list of the downstream tokens.
#[derive(Default)]
pub struct SharedTokenSearch {
    result: Mutex<SearchResult>,
    /// The candidates that Rancher does not share. Rancher creates a token before its mirror copies it, so
    /// they never need to be checked again.
    dismissed: Mutex<HashSet<CandidateToken>>,
    /// The candidates that Rancher has for another cluster, each with that cluster's id.
    of_others: Mutex<Vec<(Box<str>, Box<str>)>>,
}

impl SharedTokenSearch {
    pub fn result(&self) -> SearchResult {
        *self.result.lock()
    }

    pub fn has_dismissed(&self, candidate: &CandidateToken) -> bool {
        self.dismissed.lock().contains(candidate)
    }

    /// Forgets the tokens that are no longer downstream, so that a cluster cannot fill memory by replacing
    /// its tokens.
    pub fn forget_all_but(&self, is_downstream: impl Fn(&str) -> bool) {
        self.dismissed.lock().retain(|candidate| is_downstream(&candidate.name));
    }

    /// Returns a token that Rancher has for another cluster and that is still downstream, with that cluster's
    /// id. A shared token overrides this, because it shows that the cluster was imported again.
    pub fn token_of_another(&self, is_downstream: impl Fn(&str) -> bool) -> Option<(Box<str>, Box<str>)> {
        let mut of_others = self.of_others.lock();
        while of_others.pop_if(|(token, _)| !is_downstream(token)).is_some() {}
        of_others.last().filter(|_| self.result() != SearchResult::Found).cloned()
    }

    /// Looks up each candidate in Rancher until a shared token is found.
    pub async fn search(
        &self,
        reader: &impl Reader,
        id: &ClusterId,
        candidates: Vec<CandidateToken>,
    ) -> Result<(), SyncError> {
        let found = self.any_shared(reader, id, candidates).await;
        *self.result.lock() =
            if matches!(found, Ok(true)) { SearchResult::Found } else { SearchResult::NotFound };
        found.map(drop)
    }

    async fn any_shared(
        &self,
        reader: &impl Reader,
        id: &ClusterId,
        candidates: Vec<CandidateToken>,
    ) -> Result<bool, SyncError> {
        for candidate in candidates {
            for kind in [TokenKind::Classic, TokenKind::Ext] {
                let Some(object) = reader.object(kind.into(), &candidate.name).await? else { continue };
                if is_shared(kind, &object, id, &candidate).await {
                    return Ok(true);
                }
                if let Some(Scope::Cluster(other)) = Scope::of(kind, &object)
                    && let Ok(other_id) = other.parse::<ClusterId>()
                    && other != id.as_str()
                    && is_shared(kind, &object, &other_id, &candidate).await
                {
                    self.of_others.lock().push((candidate.name.clone(), other.into()));
                }
            }
            self.dismissed.lock().insert(candidate);
        }
        Ok(false)
    }

    /// Returns a result without a shared token, under which nothing that Rancher's mirror wrote is deleted.
    pub fn without_match() -> Self {
        Self { result: Mutex::new(SearchResult::NotFound), ..Self::default() }
    }

    #[cfg(test)]
    pub fn found() -> Self {
        Self { result: Mutex::new(SearchResult::Found), ..Self::default() }
    }
}

/// Returns whether Rancher's `object` is the same token as the candidate, for cluster `id`.
async fn is_shared(kind: TokenKind, object: &Object, id: &ClusterId, candidate: &CandidateToken) -> bool {
    let grant =
        RancherToken::decode_even_if_deleted(kind, object, Some(id)).and_then(|token| token.grant.ok());
    let Some(grant) = grant.filter(|grant| grant.validity.user == candidate.user) else { return false };
    match PlainSecret::of(object) {
        Some(plain) => plain.matches(candidate.hash.clone()).await,
        None => grant.hash.parse().as_ref() == Ok(&*candidate.hash),
    }
}
