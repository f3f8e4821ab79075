//! The `Record` trait, which the cached records of all collections implement.

use crate::{
    apiserver::client::Object,
    resources::rancher::ClusterId,
    sync::{collection::Collection, copy::Meta},
};

/// A secondary index key: a scope, such as a cluster, and a subject within it, such as a user.
pub type IndexKey<'a> = (&'a str, &'a str);

/// The scope of an index key that needs no scope.
pub const ANYWHERE: &str = "";

/// The cached form of the objects in one collection.
pub trait Record: PartialEq + Send + Sync + Sized + 'static {
    const COLLECTION: Collection;

    /// Decodes an object, or returns `None` if it counts as absent for cluster `id`. `id` is `None` when
    /// Rancher's objects are read for all clusters.
    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self>;

    /// Estimates the record's memory. Only records that a quota counts or is derived from need to include
    /// their heap allocations.
    fn size(&self) -> usize {
        size_of::<Self>()
    }

    /// Returns the metadata of a downstream copy.
    fn meta(&self) -> Option<&Meta> {
        None
    }

    fn index_keys(&self) -> Vec<IndexKey<'_>> {
        Vec::new()
    }
}

/// Estimates the memory that a list of names takes.
pub(super) fn size_of_names<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> usize {
    names.into_iter().map(|name| 32 + name.as_ref().len()).sum()
}
