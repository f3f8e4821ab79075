//! Both clusters, as last listed and watched.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    clusters::Clusters,
    copy::{Owner, SecretCopy, SettingCopy, TokenCopy, UserCopy},
    error::SyncError,
    key::Key,
    record::{ExtToken, Record},
};
use crate::{
    k8s::Records,
    rancher::{
        Attribute, RancherToken, RancherUser, Setting, Switch,
        ace::{Entry, Fault},
    },
};

/// The records of one collection, with the tokens among them indexed by user.
pub struct Table<R> {
    /// `None` until it has been listed in full: nothing may be concluded from its gaps before.
    records: Option<Records<R>>,
    /// (user, token) for each token.
    by_user: BTreeSet<(Box<str>, Box<str>)>,
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Self { records: None, by_user: BTreeSet::new() }
    }
}

impl<R: Record> From<Records<R>> for Table<R> {
    fn from(all: Records<R>) -> Self {
        let mut table = Self::default();
        table.replace(all);
        table
    }
}

impl<R: Record> Table<R> {
    pub fn is_listed(&self) -> bool {
        self.records.is_some()
    }

    pub fn get(&self, name: &str) -> Option<Arc<R>> {
        self.records.as_ref()?.get(name).cloned()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &R)> {
        self.records.iter().flatten().map(|(name, record)| (&**name, &**record))
    }

    pub fn names_of(&self, user: &str) -> impl Iterator<Item = &str> {
        let from = self.by_user.range((Box::from(user), Box::default())..);
        from.take_while(move |(owner, _)| **owner == *user).map(|(_, name)| &**name)
    }

    pub fn records_of(&self, user: &str) -> impl Iterator<Item = Arc<R>> {
        self.names_of(user).filter_map(|name| self.get(name))
    }

    /// Sets or removes one record, and returns what was there before.
    pub fn set(&mut self, name: &str, record: Option<Arc<R>>) -> Option<Arc<R>> {
        let records = self.records.as_mut()?;
        let old = match record.clone() {
            Some(record) => records.insert(name.into(), record),
            None => records.remove(name),
        };
        let entry = |record: &Option<Arc<R>>| Some((record.as_ref()?.owner()?.into(), name.into()));
        if let Some(entry) = entry(&old) {
            self.by_user.remove(&entry);
        }
        self.by_user.extend(entry(&record));
        old
    }

    /// Takes a whole list, and returns the one before, if there was one.
    pub fn replace(&mut self, all: Records<R>) -> Option<Records<R>> {
        self.by_user =
            all.iter().filter_map(|(name, record)| Some((record.owner()?.into(), name.clone()))).collect();
        self.records.replace(all)
    }
}

#[derive(Default)]
pub struct View {
    pub clusters: Table<Switch>,
    pub tokens: Table<RancherToken>,
    pub ext_tokens: Table<ExtToken>,
    pub users: Table<RancherUser>,
    pub attributes: Table<Attribute>,
    pub settings: Table<Setting>,
    pub downstream: Downstream,
}

#[derive(Default)]
pub struct Downstream {
    pub tokens: Table<TokenCopy>,
    pub secrets: Table<SecretCopy>,
    pub users: Table<UserCopy>,
    pub settings: Table<SettingCopy>,
}

impl Downstream {
    pub async fn list(clusters: &Clusters) -> Result<Self, SyncError> {
        let (tokens, secrets, users, settings) =
            tokio::try_join!(clusters.list(), clusters.list(), clusters.list(), clusters.list())?;
        Ok(Self {
            tokens: tokens.into(),
            secrets: secrets.into(),
            users: users.into(),
            settings: settings.into(),
        })
    }

    /// For each token that `sync` mirrors, its first fault if it has any.
    pub fn faults(&self, allow_reserved: &[String]) -> impl Iterator<Item = Option<Fault>> {
        let now = Timestamp::now();
        let mirrored = self.tokens.iter().filter(|(_, copy)| copy.meta.owner == Owner::Sync && !copy.is_kept);
        mirrored.map(move |(name, copy)| {
            let entry = Entry {
                token: Some(copy.token.clone()),
                secret: self.secrets.get(name).map(|copy| copy.secret.clone()),
                user: self.users.get(&copy.token.user).map(|copy| copy.user.clone()),
            };
            entry.judge(allow_reserved, now).err()?.into_iter().next()
        })
    }
}

impl View {
    /// Lists both clusters once; with ACE off, only the downstream one.
    pub async fn list(clusters: &Clusters, on: bool) -> Result<Self, SyncError> {
        // Downstream first, so that a token that someone mirrors meanwhile is never mistaken for a revoked one.
        let downstream = Downstream::list(clusters).await?;
        if !on {
            return Ok(Self { downstream, ..Self::default() });
        }
        let (tokens, ext_tokens, users, attributes, settings) = tokio::try_join!(
            clusters.list(),
            clusters.list(),
            clusters.list(),
            clusters.list(),
            clusters.list()
        )?;
        Ok(Self {
            clusters: Table::default(),
            tokens: tokens.into(),
            ext_tokens: ext_tokens.into(),
            users: users.into(),
            attributes: attributes.into(),
            settings: settings.into(),
            downstream,
        })
    }

    /// Whether all that bears on `key` has been listed. With ACE off, Rancher's side does not.
    pub fn covers(&self, key: &Key, on: bool) -> bool {
        let Downstream { tokens, secrets, users, settings } = &self.downstream;
        if *key == Key::Debounce {
            return settings.is_listed() && (!on || self.settings.is_listed());
        }
        let sources = self.tokens.is_listed() && self.ext_tokens.is_listed();
        let accounts = self.users.is_listed() && self.attributes.is_listed();
        tokens.is_listed() && secrets.is_listed() && users.is_listed() && (!on || sources && accounts)
    }

    pub fn covers_all(&self, on: bool) -> bool {
        self.covers(&Key::Debounce, on) && self.covers(&Key::Token(Box::default()), on)
    }

    /// Everything that could need a write.
    pub fn keys(&self, on: bool) -> BTreeSet<Key> {
        let mut keys = BTreeSet::from([Key::Debounce]);
        if on {
            let ext_tokens = self.ext_tokens.iter().map(|(name, ext)| (name, &ext.0));
            for (name, token) in self.tokens.iter().chain(ext_tokens) {
                keys.insert(Key::Token(name.into()));
                keys.extend(token.user().map(|user| Key::User(user.into())));
            }
        }
        keys.extend(self.downstream.tokens.iter().map(|(name, _)| Key::Token(name.into())));
        keys.extend(self.downstream.secrets.iter().map(|(name, _)| Key::Token(name.into())));
        keys.extend(self.downstream.users.iter().map(|(name, _)| Key::User(name.into())));
        keys.retain(|key| self.covers(key, on));
        keys
    }

    /// The names of a user's tokens in Rancher.
    pub fn tokens_of(&self, user: &str) -> impl Iterator<Item = &str> {
        self.tokens.names_of(user).chain(self.ext_tokens.names_of(user))
    }
}
