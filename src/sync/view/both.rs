//! Queries over the views of Rancher and one downstream cluster together.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::{RwLock, RwLockReadGuard};

use super::{downstream::Downstream, rancher::RancherView};
use crate::{
    resources::rancher::{ClusterId, RancherToken, is_group},
    sync::{
        cluster_match::{CandidateToken, MAX_CANDIDATES, SearchResult},
        copy::{Manager, TokenCopy},
        key::Key,
        record::ExtToken,
    },
};

/// The views of both clusters.
pub struct Sides {
    pub id: ClusterId,
    pub rancher: Arc<RwLock<RancherView>>,
    pub downstream: RwLock<Downstream>,
}

/// Read locks on both views, so that neither changes while this value exists.
pub struct View<'a> {
    pub id: &'a ClusterId,
    pub rancher: RwLockReadGuard<'a, RancherView>,
    pub downstream: RwLockReadGuard<'a, Downstream>,
}

impl Sides {
    pub fn new(id: &ClusterId, rancher: Arc<RwLock<RancherView>>, downstream: Downstream) -> Self {
        Self { id: id.clone(), rancher, downstream: RwLock::new(downstream) }
    }

    pub fn view(&self) -> View<'_> {
        View { id: &self.id, rancher: self.rancher.read(), downstream: self.downstream.read() }
    }
}

impl View<'_> {
    /// Returns Rancher's `Token` with this name, if it is scoped to this cluster.
    pub fn token(&self, name: &str) -> Option<Arc<RancherToken>> {
        self.rancher.tokens.get(name).filter(|token| *token.cluster == *self.id.as_str())
    }

    /// Returns Rancher's `ext/` token with this name, if it is scoped to this cluster.
    pub fn ext_token(&self, name: &str) -> Option<Arc<ExtToken>> {
        self.rancher.ext_tokens.get(name).filter(|token| *token.0.cluster == *self.id.as_str())
    }

    pub fn has_in_rancher(&self, token: &str) -> bool {
        self.token(token).is_some() || self.ext_token(token).is_some()
    }

    /// Returns the names of a user's tokens for this cluster in Rancher.
    pub fn tokens_of<'a>(&'a self, user: &'a str) -> impl Iterator<Item = &'a str> {
        let index_key = (self.id.as_str(), user);
        self.rancher.tokens.names_under(index_key).chain(self.rancher.ext_tokens.names_under(index_key))
    }

    /// Returns whether a directory is wanted, given whether ACE is `on`.
    pub fn wants_directory(&self, on: bool) -> bool {
        on && !self.rancher.omits_directory
    }

    /// Returns whether every collection that `key` depends on has been listed. With ACE off, Rancher's
    /// collections are not needed.
    pub fn covers(&self, key: &Key, on: bool) -> bool {
        let Downstream { tokens, secrets, users, settings, shared_token, .. } = &*self.downstream;
        match key {
            Key::Debounce => settings.is_listed() && (!on || self.rancher.covers_debounce()),
            Key::Access | Key::Person(_) => {
                self.downstream.covers_directory() && (!on || self.rancher.covers_users())
            }
            // The copies from Rancher's mirror are the candidates for a shared token, so none is changed
            // before the search has run.
            Key::Token(name)
                if shared_token.result() == SearchResult::NotSearched
                    && tokens.get(name).is_some_and(|copy| copy.meta.is_from_rancher) =>
            {
                false
            }
            Key::Token(_) | Key::User(_) => {
                tokens.is_listed()
                    && secrets.is_listed()
                    && users.is_listed()
                    && (!on || self.rancher.covers_tokens())
            }
        }
    }

    /// Returns whether everything that tokens depend on has been listed.
    pub fn covers_all(&self, on: bool) -> bool {
        self.covers(&Key::Debounce, on) && self.covers(&Key::Token(Box::default()), on)
    }

    /// Returns every key outside the directory that could need a write.
    pub fn token_keys(&self, on: bool) -> BTreeSet<Key> {
        let mut keys = BTreeSet::from([Key::Debounce]);
        if on {
            let id = self.id.as_str();
            for (user, name) in self.rancher.tokens.in_scope(id).chain(self.rancher.ext_tokens.in_scope(id)) {
                keys.insert(Key::Token(name.into()));
                keys.extend((!user.is_empty()).then(|| Key::User(user.into())));
            }
        }
        keys.extend(self.downstream.tokens.iter().map(|(name, _)| Key::Token(name.into())));
        keys.extend(self.downstream.secrets.iter().map(|(name, _)| Key::Token(name.into())));
        keys.extend(self.downstream.users.iter().map(|(name, _)| Key::User(name.into())));
        keys.retain(|key| self.covers(key, on));
        keys
    }

    /// Returns every key of the directory that could need a write.
    pub fn directory_keys(&self, on: bool) -> BTreeSet<Key> {
        if !self.covers(&Key::Access, on) {
            return BTreeSet::new();
        }
        let mut people: BTreeSet<_> = self.downstream.people.iter().map(|(name, _)| name).collect();
        let subjects = self.rancher.memberships.subjects(self.id).filter(|_| self.wants_directory(on));
        let (groups, users): (BTreeSet<_>, _) = subjects.partition(|subject| is_group(subject));
        people.extend(users);
        if !groups.is_empty() {
            people.extend(self.rancher.members_of(groups));
        }
        people.into_iter().map(|name| Key::Person(name.into())).chain([Key::Access]).collect()
    }

    /// Returns every key that could need a write.
    pub fn keys(&self, on: bool) -> BTreeSet<Key> {
        let mut keys = self.token_keys(on);
        keys.append(&mut self.directory_keys(on));
        keys
    }

    pub fn is_proven(&self) -> bool {
        self.downstream.shared_token.result() == SearchResult::Found
    }

    /// Returns how many tokens from Rancher's mirror would be deleted if a shared token had been found.
    pub fn unproven_leftovers(&self, on: bool) -> usize {
        if self.downstream.shared_token.result() != SearchResult::NotFound || !self.covers_all(on) {
            return 0;
        }
        let is_leftover = |(name, copy): &(&str, &TokenCopy)| {
            copy.meta.is_only_ranchers() && !(on && self.has_in_rancher(name))
        };
        self.downstream.tokens.iter().filter(is_leftover).count()
    }

    /// Returns the next candidates for a shared token, starting with those whose names Rancher has or had.
    pub fn candidates(&self) -> Vec<CandidateToken> {
        let from_rancher = self.downstream.tokens.iter().filter(|(_, copy)| copy.meta.is_from_rancher);
        let (likely, others): (Vec<_>, Vec<_>) = from_rancher
            .partition(|(name, copy)| copy.meta.owner == Manager::Sync || self.has_in_rancher(name));
        let candidates = likely.into_iter().chain(others).filter_map(|(name, copy)| {
            let hash = self.downstream.entry(name).hash()?.clone();
            Some(CandidateToken { name: name.into(), user: copy.token.user.clone(), hash })
        });
        candidates
            .filter(|candidate| !self.downstream.shared_token.has_dismissed(candidate))
            .take(MAX_CANDIDATES)
            .collect()
    }
}
