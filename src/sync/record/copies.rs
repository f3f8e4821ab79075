//! The records of the downstream cluster's objects.

use super::kind::{ANYWHERE, Heading, Record};
use crate::{
    k8s::Object,
    rancher::{
        ClusterId,
        directory::{Access, Person},
    },
    sync::{
        collection::Collection,
        copy::{DirectoryCopy, Meta, SecretCopy, SettingCopy, TokenCopy, UserCopy},
    },
};

impl Record for TokenCopy {
    const COLLECTION: Collection = Collection::TokenCopies;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Self::decode(object, id?)
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }

    fn headings(&self) -> Vec<Heading<'_>> {
        vec![(ANYWHERE, &self.token.user)]
    }
}

impl Record for SecretCopy {
    const COLLECTION: Collection = Collection::Secrets;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Some(Self::decode(object, id?))
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }
}

impl Record for UserCopy {
    const COLLECTION: Collection = Collection::UserCopies;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Some(Self::decode(object, id?))
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }
}

impl Record for SettingCopy {
    const COLLECTION: Collection = Collection::ConfigMaps;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Some(Self::decode(object, id?))
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }
}

impl Record for DirectoryCopy<Person> {
    const COLLECTION: Collection = Collection::People;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Some(Self::decode(object, id?))
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }
}

impl Record for DirectoryCopy<Access> {
    const COLLECTION: Collection = Collection::Access;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Some(Self::decode(object, id?))
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }
}
