//! The `Record` implementations for Rancher's objects.

use super::kind::{ANYWHERE, IndexKey, Record, size_of_names};
use crate::{
    apiserver::client::Object,
    resources::rancher::{
        Attribute, AuthProvider, Binding, ClusterId, GlobalRole, Provisioned, RancherToken, RancherUser,
        RancherVersion, Setting, Switch, TokenKind, ace::Debounce,
    },
    sync::collection::Collection,
};

/// An `ext/` token, which is in a separate collection.
#[derive(PartialEq)]
pub struct ExtToken(pub RancherToken);

/// The `Setting` for the age at which a user's groups are refreshed.
#[derive(PartialEq)]
pub struct MaxAge(pub Option<Debounce>);

/// A `Cluster` that the selector matches.
#[derive(PartialEq)]
pub struct Selected;

#[derive(PartialEq)]
pub struct ClusterBinding(pub Binding);

#[derive(PartialEq)]
pub struct ProjectBinding(pub Binding);

#[derive(PartialEq)]
pub struct GlobalBinding(pub Binding);

impl Record for MaxAge {
    const COLLECTION: Collection = Collection::MaxAge;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Some(Self(Setting::decode(object)?.as_debounce()))
    }
}

impl Record for RancherVersion {
    const COLLECTION: Collection = Collection::Version;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Some(Setting::decode(object).map(|version| Self(version.value)).unwrap_or_default())
    }
}

impl Record for Setting {
    const COLLECTION: Collection = Collection::Settings;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Self::decode(object)
    }
}

impl Record for Switch {
    const COLLECTION: Collection = Collection::Clusters;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Self::decode(object)
    }
}

impl Record for Selected {
    const COLLECTION: Collection = Collection::Selected;

    fn read(_: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Some(Self)
    }
}

impl Record for Provisioned {
    const COLLECTION: Collection = Collection::Provisioned;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Self::decode(object)
    }

    fn index_keys(&self) -> Vec<IndexKey<'_>> {
        vec![(ANYWHERE, &self.id)]
    }
}

impl Record for RancherToken {
    const COLLECTION: Collection = Collection::Tokens;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Self::decode(TokenKind::Classic, object, id)
    }

    fn index_keys(&self) -> Vec<IndexKey<'_>> {
        vec![(&self.cluster, self.user().unwrap_or_default())]
    }
}

impl Record for ExtToken {
    const COLLECTION: Collection = Collection::ExtTokens;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        RancherToken::decode(TokenKind::Ext, object, id).map(Self)
    }

    fn index_keys(&self) -> Vec<IndexKey<'_>> {
        self.0.index_keys()
    }
}

impl Record for RancherUser {
    const COLLECTION: Collection = Collection::Users;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Self::decode(object)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of_names(&self.principals)
    }

    fn index_keys(&self) -> Vec<IndexKey<'_>> {
        self.principals.iter().map(|principal| (ANYWHERE, &**principal)).collect()
    }
}

impl Record for Attribute {
    const COLLECTION: Collection = Collection::Attributes;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Self::decode(object)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of_names(self.profile.iter().flat_map(|profile| &profile.groups))
    }
}

impl Record for ClusterBinding {
    const COLLECTION: Collection = Collection::ClusterBindings;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Binding::of_cluster(object).map(Self)
    }

    fn index_keys(&self) -> Vec<IndexKey<'_>> {
        in_its_cluster_and_anywhere(&self.0)
    }
}

impl Record for ProjectBinding {
    const COLLECTION: Collection = Collection::ProjectBindings;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Binding::of_project(object).map(Self)
    }

    fn index_keys(&self) -> Vec<IndexKey<'_>> {
        in_its_cluster_and_anywhere(&self.0)
    }
}

impl Record for GlobalBinding {
    const COLLECTION: Collection = Collection::GlobalBindings;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Binding::of_global_role(object).map(Self)
    }

    fn index_keys(&self) -> Vec<IndexKey<'_>> {
        vec![(&self.0.target, &self.0.subject)]
    }
}

impl Record for GlobalRole {
    const COLLECTION: Collection = Collection::GlobalRoles;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Self::decode(object)
    }
}

impl Record for AuthProvider {
    const COLLECTION: Collection = Collection::Providers;

    fn read(object: &Object, _: Option<&ClusterId>) -> Option<Self> {
        Self::decode(object)
    }
}

fn in_its_cluster_and_anywhere(binding: &Binding) -> Vec<IndexKey<'_>> {
    vec![(&binding.target, &binding.subject), (ANYWHERE, &binding.subject)]
}
