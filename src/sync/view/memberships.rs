//! Deciding which users and groups have access to which cluster in Rancher.

use std::{collections::BTreeSet, sync::Arc};

use super::table::Table;
use crate::{
    resources::rancher::{
        AuthProvider, ClusterId, GlobalRole, RancherVersion,
        directory::{
            Access, AccessMode, LoginSettings, Person, ProviderAccess, ProviderLogin, provider_of_group,
        },
        is_group,
    },
    sync::{
        error::SyncError,
        reader::Reader,
        record::{ANYWHERE, ClusterBinding, GlobalBinding, ProjectBinding},
    },
};

/// The sources of the directory, other than the users themselves. A subject is a user name or a group
/// principal. The providers also affect tokens, so they are read even when no directory is wanted.
#[derive(Default)]
pub struct Memberships {
    pub cluster_bindings: Table<ClusterBinding>,
    pub project_bindings: Table<ProjectBinding>,
    pub global_bindings: Table<GlobalBinding>,
    pub global_roles: Table<GlobalRole>,
    pub providers: Table<AuthProvider>,
}

impl Memberships {
    /// Lists the bindings and the global roles once. Failures are added to `errors`.
    pub async fn list_roles(&mut self, reader: &impl Reader, errors: &mut Vec<SyncError>) {
        self.cluster_bindings = Table::list_optional(reader, errors).await;
        self.project_bindings = Table::list_optional(reader, errors).await;
        self.global_bindings = Table::list_optional(reader, errors).await;
        self.global_roles = Table::list_optional(reader, errors).await;
    }

    /// Lists all sources once, and fails if any cannot be read.
    pub async fn list(reader: &impl Reader) -> Result<Self, SyncError> {
        let mut memberships = Self { providers: Table::list(reader).await?, ..Self::default() };
        let mut errors = Vec::new();
        memberships.list_roles(reader, &mut errors).await;
        errors.pop().map_or(Ok(memberships), Err)
    }

    /// Returns whether all sources have been listed. Membership cannot be decided from only some of them.
    pub fn is_available(&self) -> bool {
        self.cluster_bindings.is_listed()
            && self.project_bindings.is_listed()
            && self.global_bindings.is_listed()
            && self.global_roles.is_listed()
            && self.providers.is_listed()
    }

    /// Returns every subject with a role in the cluster, possibly with duplicates.
    pub fn subjects<'a>(&'a self, id: &'a ClusterId) -> impl Iterator<Item = &'a str> {
        let global = self.roles_reaching(id).flat_map(|role| self.global_bindings.in_scope(role));
        self.bound_in(id).chain(global.map(|(subject, _)| subject))
    }

    /// Returns the clusters in which any of `subjects` has a role, or `None` for all clusters.
    pub fn clusters_of<'a>(&self, subjects: impl Iterator<Item = &'a str>) -> Option<BTreeSet<Box<str>>> {
        let mut clusters = BTreeSet::new();
        for subject in subjects {
            if self.global_roles.iter().any(|(role, _)| self.global_bindings.has_any_under((role, subject))) {
                return None;
            }
            let index_key = (ANYWHERE, subject);
            clusters
                .extend(self.cluster_bindings.records_under(index_key).map(|bound| bound.0.target.clone()));
            clusters
                .extend(self.project_bindings.records_under(index_key).map(|bound| bound.0.target.clone()));
        }
        Some(clusters)
    }

    /// Returns the rules for the cluster's directory, without a timestamp.
    pub fn access(&self, id: &ClusterId, rancher_version: Option<RancherVersion>) -> Access {
        let providers = self.providers.iter().map(|(name, provider)| {
            let is_restricted = provider.access_mode == AccessMode::Restricted;
            let bound = self.bound_in(id).filter(|_| is_restricted);
            let allowed = provider.allowed.iter().map(AsRef::as_ref).chain(bound);
            let allowed_groups =
                allowed.filter(|group| provider_of_group(group) == Some(name)).map(Box::from);
            (
                name.into(),
                ProviderAccess {
                    access_mode: provider.access_mode,
                    allowed_groups: allowed_groups.collect(),
                },
            )
        });
        let logins = self.providers.iter().filter(|(_, provider)| provider.login != ProviderLogin::default());
        let logins = logins.map(|(name, provider)| (name.into(), provider.login.clone()));
        Access {
            login: LoginSettings { rancher_version, providers: logins.collect() },
            synced_at: None,
            groups: self.subjects(id).filter(|subject| is_group(subject)).map(Box::from).collect(),
            providers: providers.collect(),
        }
    }

    /// Completes the entry of `user` from the bindings and the providers. Returns `None` if the user has no
    /// role in the cluster.
    pub fn complete(&self, id: &ClusterId, user: &str, person: Person) -> Option<Person> {
        let groups = || person.groups.iter().filter(|group| is_group(group));
        let member = self.has_role(id, user);
        if !member && !groups().any(|group| self.has_role(id, group)) {
            return None;
        }
        let lists_them = |provider: &AuthProvider| {
            person.principals.iter().any(|principal| provider.allowed.contains(&**principal))
        };
        let allowed_by: BTreeSet<Arc<str>> = self
            .providers
            .iter()
            .filter(|(_, provider)| lists_them(provider))
            .map(|(name, _)| name.into())
            .collect();
        let bound_as = if self.is_bound(ANYWHERE, user) {
            [user.into()].into()
        } else {
            groups().filter(|group| self.is_bound(ANYWHERE, group)).cloned().collect()
        };
        Some(Person { member, allowed_by: allowed_by.into_iter().collect(), bound_as, ..person })
    }

    /// Returns whether the subject has more than one role in clusters and projects.
    pub fn has_several_bindings(&self, subject: &str) -> bool {
        let index_key = (ANYWHERE, subject);
        self.cluster_bindings
            .names_under(index_key)
            .chain(self.project_bindings.names_under(index_key))
            .nth(1)
            .is_some()
    }

    fn has_role(&self, id: &ClusterId, subject: &str) -> bool {
        self.is_bound(id.as_str(), subject)
            || self.roles_reaching(id).any(|role| self.global_bindings.has_any_under((role, subject)))
    }

    /// Returns whether the subject has a role in a cluster or one of its projects, ignoring global roles.
    fn is_bound(&self, cluster: &str, subject: &str) -> bool {
        self.cluster_bindings.has_any_under((cluster, subject))
            || self.project_bindings.has_any_under((cluster, subject))
    }

    fn bound_in(&self, id: &ClusterId) -> impl Iterator<Item = &str> {
        let bindings =
            self.cluster_bindings.in_scope(id.as_str()).chain(self.project_bindings.in_scope(id.as_str()));
        bindings.map(|(subject, _)| subject)
    }

    fn roles_reaching<'a>(&'a self, id: &'a ClusterId) -> impl Iterator<Item = &'a str> {
        self.global_roles.iter().filter(|(_, role)| role.reaches(id)).map(|(name, _)| name)
    }
}
