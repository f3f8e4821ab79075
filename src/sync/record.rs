//! Which record is kept of each collection.

use super::{
    collection::Collection,
    copy::{SecretCopy, SettingCopy, TokenCopy, UserCopy},
};
use crate::{
    k8s::Object,
    rancher::{
        Attribute, ClusterId, HashLayout, RancherToken, RancherUser, Setting, Switch, TokenKind,
        ace::Debounce,
    },
};

/// What is kept of the objects of one collection.
pub trait Record: PartialEq + Send + Sync + Sized + 'static {
    const COLLECTION: Collection;

    /// Decodes an object. `None` if the object counts as absent for cluster `id`.
    fn read(object: &Object, id: &ClusterId) -> Option<Self>;

    /// The other cluster that `sync` mirrored it for.
    fn other_cluster(&self) -> Option<&str> {
        None
    }

    /// Whose token it is.
    fn owner(&self) -> Option<&str> {
        None
    }
}

/// An `ext/` token, which is in a collection of its own.
#[derive(PartialEq)]
pub struct ExtToken(pub RancherToken);

/// The `Setting` for the age at which a user is refreshed.
#[derive(PartialEq)]
pub struct MaxAge(pub Option<Debounce>);

impl Record for MaxAge {
    const COLLECTION: Collection = Collection::MaxAge;

    fn read(object: &Object, _: &ClusterId) -> Option<Self> {
        Some(Self(Setting::decode(object)?.as_debounce()))
    }
}

impl Record for HashLayout {
    const COLLECTION: Collection = Collection::Version;

    fn read(object: &Object, _: &ClusterId) -> Option<Self> {
        Some(Setting::decode(object).map_or(Self::Both, |version| version.as_layout()))
    }
}

impl Record for Switch {
    const COLLECTION: Collection = Collection::Clusters;

    fn read(object: &Object, _: &ClusterId) -> Option<Self> {
        Self::decode(object)
    }
}

impl Record for RancherToken {
    const COLLECTION: Collection = Collection::Tokens;

    fn read(object: &Object, id: &ClusterId) -> Option<Self> {
        Self::decode(TokenKind::Classic, object, id)
    }

    fn owner(&self) -> Option<&str> {
        self.user()
    }
}

impl Record for ExtToken {
    const COLLECTION: Collection = Collection::ExtTokens;

    fn read(object: &Object, id: &ClusterId) -> Option<Self> {
        RancherToken::decode(TokenKind::Ext, object, id).map(Self)
    }

    fn owner(&self) -> Option<&str> {
        self.0.user()
    }
}

impl Record for RancherUser {
    const COLLECTION: Collection = Collection::Users;

    fn read(object: &Object, _: &ClusterId) -> Option<Self> {
        Self::decode(object)
    }
}

impl Record for Attribute {
    const COLLECTION: Collection = Collection::Attributes;

    fn read(object: &Object, _: &ClusterId) -> Option<Self> {
        Self::decode(object)
    }
}

impl Record for Setting {
    const COLLECTION: Collection = Collection::Settings;

    fn read(object: &Object, _: &ClusterId) -> Option<Self> {
        Self::decode(object)
    }
}

impl Record for TokenCopy {
    const COLLECTION: Collection = Collection::TokenCopies;

    fn read(object: &Object, id: &ClusterId) -> Option<Self> {
        Self::decode(object, id)
    }

    fn owner(&self) -> Option<&str> {
        Some(&self.token.user)
    }

    fn other_cluster(&self) -> Option<&str> {
        self.meta.other_cluster.as_deref()
    }
}

impl Record for SecretCopy {
    const COLLECTION: Collection = Collection::Secrets;

    fn read(object: &Object, id: &ClusterId) -> Option<Self> {
        Some(Self::decode(object, id))
    }

    fn other_cluster(&self) -> Option<&str> {
        self.meta.other_cluster.as_deref()
    }
}

impl Record for UserCopy {
    const COLLECTION: Collection = Collection::UserCopies;

    fn read(object: &Object, id: &ClusterId) -> Option<Self> {
        Some(Self::decode(object, id))
    }

    fn other_cluster(&self) -> Option<&str> {
        self.meta.other_cluster.as_deref()
    }
}

impl Record for SettingCopy {
    const COLLECTION: Collection = Collection::ConfigMaps;

    fn read(object: &Object, id: &ClusterId) -> Option<Self> {
        Some(Self::decode(object, id))
    }

    fn other_cluster(&self) -> Option<&str> {
        self.meta.other_cluster.as_deref()
    }
}
