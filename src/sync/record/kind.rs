//! What the records of all collections have in common.

use crate::{
    k8s::Object,
    rancher::ClusterId,
    sync::{collection::Collection, copy::Meta},
};

/// Where a record is found besides under its name: a scope, such as a cluster, and within it a subject, such as a user.
pub type Heading<'a> = (&'a str, &'a str);

/// The scope of a heading that needs none.
pub const ANYWHERE: &str = "";

/// What is kept of the objects of one collection.
pub trait Record: PartialEq + Send + Sync + Sized + 'static {
    const COLLECTION: Collection;

    /// Decodes an object. `None` if it counts as absent for cluster `id`. There is no `id` where Rancher's objects are read
    /// for every cluster.
    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self>;

    /// Estimates the memory that the record takes. Only the records that a quota counts, or is derived from, need to
    /// include what they point to.
    fn size(&self) -> usize {
        size_of::<Self>()
    }

    /// Whose it is, for a copy.
    fn meta(&self) -> Option<&Meta> {
        None
    }

    fn headings(&self) -> Vec<Heading<'_>> {
        Vec::new()
    }
}

/// Estimates the memory that a list of names takes.
pub(super) fn size_of_names<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> usize {
    names.into_iter().map(|name| 32 + name.as_ref().len()).sum()
}
