//! Both clusters, as last listed and watched.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    clusters::Clusters,
    collection::Collection,
    copy::{Owner, SecretCopy, SettingCopy, TokenCopy, UserCopy},
    error::SyncError,
    evidence::{Evidence, MAX_WITNESSES, Verdict, Witness},
    key::Key,
    record::{ExtToken, MaxAge, Record},
};
use crate::{
    k8s::Records,
    rancher::{
        Attribute, HashLayout, RancherToken, RancherUser, SERVER_VERSION, Setting, Switch,
        ace::{Entry, Fault},
    },
};

/// The records of one collection, with the tokens among them indexed by user.
pub struct Table<R> {
    /// `None` until it has been listed in full: nothing may be concluded from its gaps before.
    records: Option<Records<R>>,
    /// It may not be read, and counts as empty.
    pub is_forbidden: bool,
    /// (user, token) for each token.
    by_user: BTreeSet<(Box<str>, Box<str>)>,
    /// The names of the copies that were mirrored for another cluster.
    of_other_clusters: BTreeSet<Box<str>>,
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Self {
            records: None,
            is_forbidden: false,
            by_user: BTreeSet::new(),
            of_other_clusters: BTreeSet::new(),
        }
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
        self.records.is_some() || self.is_forbidden
    }

    /// Lists once.
    pub async fn list(clusters: &Clusters) -> Result<Self, SyncError> {
        match clusters.list::<R>().await {
            Err(error) if error.is_bearable() => Ok(Self { is_forbidden: true, ..Self::default() }),
            listed => listed.map(Self::from),
        }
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

    /// The id of another cluster that one of the records was mirrored for.
    pub fn other_cluster(&self) -> Option<&str> {
        self.records.as_ref()?.get(self.of_other_clusters.first()?)?.other_cluster()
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
        if record.is_some_and(|record| record.other_cluster().is_some()) {
            self.of_other_clusters.insert(name.into());
        } else {
            self.of_other_clusters.remove(name);
        }
        old
    }

    /// Takes a whole list, and returns the one before, if there was one.
    pub fn replace(&mut self, all: Records<R>) -> Option<Records<R>> {
        self.by_user =
            all.iter().filter_map(|(name, record)| Some((record.owner()?.into(), name.clone()))).collect();
        let others = all.iter().filter(|(_, record)| record.other_cluster().is_some());
        self.of_other_clusters = others.map(|(name, _)| name.clone()).collect();
        self.is_forbidden = false;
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
    pub max_age: Table<MaxAge>,
    pub version: Table<HashLayout>,
    pub downstream: Downstream,
}

#[derive(Default)]
pub struct Downstream {
    pub tokens: Table<TokenCopy>,
    pub secrets: Table<SecretCopy>,
    pub users: Table<UserCopy>,
    pub settings: Table<SettingCopy>,
    pub evidence: Arc<Evidence>,
}

impl Downstream {
    pub async fn list(clusters: &Clusters) -> Result<Self, SyncError> {
        let (tokens, secrets, users, settings) = tokio::try_join!(
            Table::list(clusters),
            Table::list(clusters),
            Table::list(clusters),
            Table::list(clusters)
        )?;
        Ok(Self { tokens, secrets, users, settings, evidence: Arc::default() })
    }

    pub fn entry(&self, name: &str) -> Entry {
        let token = self.tokens.get(name).map(|copy| copy.token.clone());
        let user = token.as_ref().and_then(|token| self.users.get(&token.user)).map(|copy| copy.user.clone());
        Entry { token, secret: self.secrets.get(name).map(|copy| copy.secret.clone()), user }
    }

    /// For each token that `sync` mirrors, its first fault if it has any.
    pub fn faults(&self, allow_reserved: &[String]) -> impl Iterator<Item = Option<Fault>> {
        let now = Timestamp::now();
        let mirrored = self.tokens.iter().filter(|(_, copy)| copy.meta.owner == Owner::Sync && !copy.is_kept);
        mirrored.map(move |(name, _)| self.entry(name).judge(allow_reserved, now).err()?.into_iter().next())
    }
}

impl View {
    /// Lists both clusters once, and looks for evidence. With ACE off, Rancher is listed only for that.
    pub async fn list(clusters: &Clusters, on: bool) -> Result<Self, SyncError> {
        // Downstream first, so that a token that is mirrored meanwhile never looks revoked.
        let mut view = Self { downstream: Downstream::list(clusters).await?, ..Self::default() };
        if on || view.downstream.tokens.iter().any(|(_, copy)| copy.meta.is_only_ranchers()) {
            (view.tokens, view.ext_tokens) = tokio::try_join!(Table::list(clusters), Table::list(clusters))?;
        }
        if on {
            (view.users, view.attributes) = tokio::try_join!(Table::list(clusters), Table::list(clusters))?;
            (view.settings, view.max_age, view.version) =
                tokio::try_join!(Table::list(clusters), Table::list(clusters), Table::list(clusters))?;
        }
        view.downstream.evidence.search(clusters, view.witnesses()).await?;
        Ok(view)
    }

    /// Whether all that bears on `key` has been listed. With ACE off, Rancher's side does not.
    pub fn covers(&self, key: &Key, on: bool) -> bool {
        let Downstream { tokens, secrets, users, settings, evidence } = &self.downstream;
        if *key == Key::Debounce {
            return settings.is_listed() && (!on || self.settings.is_listed() && self.max_age.is_listed());
        }
        // Rancher's own copies are the evidence, so none is touched before it has been looked for.
        if let Key::Token(name) = key
            && evidence.verdict() == Verdict::NotSearched
            && tokens.get(name).is_some_and(|copy| copy.meta.is_from_rancher)
        {
            return false;
        }
        let sources = self.tokens.is_listed() && self.ext_tokens.is_listed() && self.version.is_listed();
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

    pub fn layout(&self) -> HashLayout {
        match self.version.get(SERVER_VERSION) {
            Some(layout) => *layout,
            None if self.version.is_forbidden => HashLayout::Both,
            None => HashLayout::Secret,
        }
    }

    pub fn is_proven(&self) -> bool {
        self.downstream.evidence.verdict() == Verdict::Found
    }

    pub fn has_in_rancher(&self, token: &str) -> bool {
        self.tokens.get(token).is_some() || self.ext_tokens.get(token).is_some()
    }

    /// How many tokens of Rancher's mirror would be deleted, if only there were evidence.
    pub fn unproven_leftovers(&self, on: bool) -> usize {
        if self.downstream.evidence.verdict() != Verdict::NotFound || !self.covers_all(on) {
            return 0;
        }
        let is_leftover = |(name, copy): &(&str, &TokenCopy)| {
            copy.meta.is_only_ranchers() && !(on && self.has_in_rancher(name))
        };
        self.downstream.tokens.iter().filter(is_leftover).count()
    }

    /// The tokens to try next as evidence, first those whose names Rancher has or had.
    pub fn witnesses(&self) -> Vec<Witness> {
        let from_rancher = self.downstream.tokens.iter().filter(|(_, copy)| copy.meta.is_from_rancher);
        let (likely, others): (Vec<_>, Vec<_>) = from_rancher
            .partition(|(name, copy)| copy.meta.owner == Owner::Sync || self.has_in_rancher(name));
        let witnesses = likely.into_iter().chain(others).filter_map(|(name, copy)| {
            let hash = self.downstream.entry(name).hash()?.clone();
            Some(Witness { name: name.into(), user: copy.token.user.clone(), hash })
        });
        witnesses
            .filter(|witness| !self.downstream.evidence.has_dismissed(witness))
            .take(MAX_WITNESSES)
            .collect()
    }

    /// The collections that may not be read.
    pub fn forbidden(&self) -> impl Iterator<Item = Collection> {
        [(Collection::MaxAge, self.max_age.is_forbidden), (Collection::Version, self.version.is_forbidden)]
            .into_iter()
            .filter_map(|(collection, is_forbidden)| is_forbidden.then_some(collection))
    }

    /// The names of a user's tokens in Rancher.
    pub fn tokens_of(&self, user: &str) -> impl Iterator<Item = &str> {
        self.tokens.names_of(user).chain(self.ext_tokens.names_of(user))
    }
}
