//! The cached view of Rancher's management cluster.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::RwLock;

use super::{memberships::Memberships, table::Table};
use crate::{
    resources::rancher::{
        Attribute, ClusterId, HashLayout, Provisioned, RancherToken, RancherUser, RancherVersion,
        SERVER_VERSION, Setting, Switch,
    },
    sync::{
        error::SyncError,
        management::Management,
        reader::Reader,
        record::{ANYWHERE, ExtToken, MaxAge, Selected},
    },
};

/// Rancher's objects. The mirrors of all clusters share one view.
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
    /// Whether no directory is wanted, so that its sources are not read.
    pub omits_directory: bool,
    /// The optional collections that a single pass could not list.
    pub errors: Vec<SyncError>,
}

impl RancherView {
    /// Lists all clusters once, and those that the selector matches if there is one.
    pub async fn list_clusters(&mut self, management: &Management) -> Result<(), SyncError> {
        self.clusters = Table::list(management).await?;
        if management.selector().is_some() {
            self.selected = Table::list(management).await?;
        }
        Ok(())
    }

    /// Returns a cluster's `Cluster` of `provisioning.cattle.io`. If several claim this id, the oldest is the one
    /// that Rancher created.
    pub fn provisioned(&self, id: &ClusterId) -> Option<Arc<Provisioned>> {
        self.provisioned.records_under((ANYWHERE, id.as_str())).min_by_key(|cluster| cluster.created)
    }

    /// Lists only the tokens, once.
    pub async fn list_tokens(reader: &impl Reader) -> Result<Self, SyncError> {
        let (tokens, ext_tokens) = tokio::try_join!(Table::list(reader), Table::list(reader))?;
        Ok(Self { tokens, ext_tokens, ..Self::default() })
    }

    /// Lists, once, everything that affects tokens and, unless it is omitted, the directory.
    pub async fn list(reader: &impl Reader, omits_directory: bool) -> Result<Self, SyncError> {
        let mut view = Self { omits_directory, ..Self::list_tokens(reader).await? };
        (view.users, view.attributes) = tokio::try_join!(Table::list(reader), Table::list(reader))?;
        view.settings = Table::list_optional(reader, &mut view.errors).await;
        view.max_age = Table::list_optional(reader, &mut view.errors).await;
        view.version = Table::list_optional(reader, &mut view.errors).await;
        view.memberships.providers = Table::list_optional(reader, &mut view.errors).await;
        if !omits_directory {
            view.memberships.list_roles(reader, &mut view.errors).await;
        }
        Ok(view)
    }

    pub fn into_shared(self) -> Arc<RwLock<Self>> {
        Arc::new(RwLock::new(self))
    }

    pub fn covers_users(&self) -> bool {
        self.users.is_listed() && self.attributes.is_listed()
    }

    pub fn covers_tokens(&self) -> bool {
        self.tokens.is_listed() && self.ext_tokens.is_listed() && self.covers_users()
    }

    pub fn covers_debounce(&self) -> bool {
        self.settings.is_listed() && self.max_age.is_listed()
    }

    /// Returns whether the auth provider is known to be disabled or missing, in which case Rancher refuses
    /// its tokens.
    pub fn is_provider_disabled(&self, name: &str) -> bool {
        self.memberships.providers.lacks(name)
    }

    pub fn layout(&self) -> HashLayout {
        match self.version.get(SERVER_VERSION) {
            Some(version) => version.hash_layout(),
            None if !self.version.is_listed() => HashLayout::Both,
            None => HashLayout::Secret,
        }
    }

    pub fn server_version(&self) -> Option<RancherVersion> {
        self.version.get(SERVER_VERSION).filter(|version| !version.0.is_empty()).map(Arc::unwrap_or_clone)
    }

    /// Returns the users who are in any of `groups`.
    pub fn members_of<'a>(&'a self, groups: BTreeSet<&'a str>) -> impl Iterator<Item = &'a str> {
        let profiles =
            self.attributes.iter().filter_map(|(user, attribute)| Some((user, attribute.profile.as_ref()?)));
        let members =
            profiles.filter(move |(_, profile)| profile.groups.iter().any(|group| groups.contains(&**group)));
        members.map(|(user, _)| user)
    }

    /// Returns the user's principals that another user also has.
    pub fn ambiguous(&self, user: &RancherUser) -> Box<[Arc<str>]> {
        let is_shared =
            |principal: &&Arc<str>| self.users.names_under((ANYWHERE, principal)).nth(1).is_some();
        user.principals.iter().filter(is_shared).cloned().collect()
    }
}
