//! Rancher's cluster, as last listed and watched.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::RwLock;

use super::{memberships::Memberships, table::Table};
use crate::{
    rancher::{
        Attribute, HashLayout, Provisioned, RancherToken, RancherUser, RancherVersion, SERVER_VERSION,
        Setting, Switch,
    },
    sync::{
        collection::Collection,
        error::SyncError,
        reader::Reader,
        record::{ANYWHERE, ExtToken, MaxAge, Selected},
    },
};

/// Rancher's objects. The mirrors of all clusters share one.
#[derive(Default)]
pub struct RancherView {
    pub clusters: Table<Switch>,
    pub selected: Table<Selected>,
    pub provisioned: Table<Provisioned>,
    pub tokens: Table<RancherToken>,
    pub ext_tokens: Table<ExtToken>,
    pub users: Table<RancherUser>,
    pub attributes: Table<Attribute>,
    pub settings: Table<Setting>,
    pub max_age: Table<MaxAge>,
    pub version: Table<RancherVersion>,
    pub memberships: Memberships,
    /// No directory is wanted, so its sources are not read.
    pub omits_directory: bool,
}

impl RancherView {
    /// Lists the tokens, once.
    pub async fn list_tokens(reader: &impl Reader) -> Result<Self, SyncError> {
        let (tokens, ext_tokens) = tokio::try_join!(Table::list(reader), Table::list(reader))?;
        Ok(Self { tokens, ext_tokens, ..Self::default() })
    }

    /// Lists all that bears on tokens, once.
    pub async fn list(reader: &impl Reader) -> Result<Self, SyncError> {
        let mut view = Self::list_tokens(reader).await?;
        (view.users, view.attributes) = tokio::try_join!(Table::list(reader), Table::list(reader))?;
        (view.settings, view.max_age, view.version, view.memberships.providers) = tokio::try_join!(
            Table::list(reader),
            Table::list(reader),
            Table::list(reader),
            Table::list(reader)
        )?;
        Ok(view)
    }

    pub fn into_shared(self) -> Arc<RwLock<Self>> {
        Arc::new(RwLock::new(self))
    }

    pub fn covers_users(&self) -> bool {
        self.users.is_listed() && self.attributes.is_listed()
    }

    pub fn covers_tokens(&self) -> bool {
        self.tokens.is_listed()
            && self.ext_tokens.is_listed()
            && self.version.is_listed()
            && self.memberships.providers.is_listed()
            && self.covers_users()
    }

    pub fn covers_debounce(&self) -> bool {
        self.settings.is_listed() && self.max_age.is_listed()
    }

    /// Whether Rancher is known to refuse the tokens of an auth provider, which is disabled or does not exist.
    pub fn is_provider_disabled(&self, name: &str) -> bool {
        self.memberships.providers.lacks(name)
    }

    pub fn layout(&self) -> HashLayout {
        match self.version.get(SERVER_VERSION) {
            Some(version) => version.hash_layout(),
            None if self.version.is_withheld => HashLayout::Both,
            None => HashLayout::Secret,
        }
    }

    pub fn server_version(&self) -> Option<RancherVersion> {
        self.version.get(SERVER_VERSION).filter(|version| !version.0.is_empty()).map(Arc::unwrap_or_clone)
    }

    /// The `Setting`s that may not be read.
    pub fn withheld_settings(&self) -> impl Iterator<Item = Collection> + use<> {
        self.max_age.withheld().into_iter().chain(self.version.withheld())
    }

    /// The users who are in any of `groups`.
    pub fn members_of<'a>(&'a self, groups: BTreeSet<&'a str>) -> impl Iterator<Item = &'a str> {
        let profiles =
            self.attributes.iter().filter_map(|(user, attribute)| Some((user, attribute.profile.as_ref()?)));
        let members =
            profiles.filter(move |(_, profile)| profile.groups.iter().any(|group| groups.contains(&**group)));
        members.map(|(user, _)| user)
    }

    /// Those of the user's principals that another user has too.
    pub fn ambiguous(&self, user: &RancherUser) -> Box<[Arc<str>]> {
        let is_shared =
            |principal: &&Arc<str>| self.users.names_under((ANYWHERE, principal)).nth(1).is_some();
        user.principals.iter().filter(is_shared).cloned().collect()
    }
}
