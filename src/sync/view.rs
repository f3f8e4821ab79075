//! Both clusters, as last listed and watched.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    collection::Record,
    copy::{SecretCopy, SettingCopy, TokenCopy, UserCopy},
    plan::Key,
    source::{Attribute, ExtToken, Setting, Switch, Token, User},
};
use crate::k8s::Records;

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

    /// Returns what was there before.
    pub fn set(&mut self, name: &str, record: Option<Arc<R>>) -> Option<Arc<R>> {
        let records = self.records.as_mut()?;
        let old = match record.clone() {
            Some(record) => records.insert(name.into(), record),
            None => records.remove(name),
        };
        let entry = |record: &Option<Arc<R>>| Some((record.as_ref()?.user()?.into(), name.into()));
        if let Some(entry) = entry(&old) {
            self.by_user.remove(&entry);
        }
        self.by_user.extend(entry(&record));
        old
    }

    /// Returns what was there before, unless this is the first list.
    pub fn replace(&mut self, all: Records<R>) -> Option<Records<R>> {
        self.by_user =
            all.iter().filter_map(|(name, record)| Some((record.user()?.into(), name.clone()))).collect();
        self.records.replace(all)
    }
}

#[derive(Default)]
pub struct View {
    pub clusters: Table<Switch>,
    pub tokens: Table<Token>,
    pub ext_tokens: Table<ExtToken>,
    pub users: Table<User>,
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

impl View {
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
