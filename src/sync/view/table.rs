//! The indexed records of one collection.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    apiserver::client::{Records, entry_size},
    sync::{
        copy::Manager,
        error::SyncError,
        reader::Reader,
        record::{IndexKey, Record},
    },
};

/// A (subject, name) pair for each record in one scope.
type ScopeIndex = BTreeSet<(Box<str>, Box<str>)>;

/// The records of one collection, by name and by index key.
pub struct Table<R> {
    /// The records, or `None` until the collection has been listed. Before that, a missing record means
    /// nothing.
    records: Option<Records<R>>,
    index: HashMap<Box<str>, ScopeIndex>,
    /// The names of the copies that were mirrored for another cluster.
    of_other_clusters: BTreeSet<Box<str>>,
    size: usize,
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Self { records: None, index: HashMap::new(), of_other_clusters: BTreeSet::new(), size: 0 }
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
    /// Lists the collection once.
    pub async fn list(reader: &impl Reader) -> Result<Self, SyncError> {
        reader.list::<R>().await.map(Self::from)
    }

    /// Lists a collection that revocations do not depend on. After a failure, which is added to `errors`, the table
    /// stays unlisted.
    pub async fn list_optional(reader: &impl Reader, errors: &mut Vec<SyncError>) -> Self {
        Self::list(reader).await.unwrap_or_else(|error| {
            if !matches!(&error, SyncError::Read(of, cause) if of.is_absent(cause)) {
                errors.push(error);
            }
            Self::default()
        })
    }

    pub fn is_listed(&self) -> bool {
        self.records.is_some()
    }

    pub fn len(&self) -> usize {
        self.records.as_ref().map_or(0, Records::len)
    }

    /// Estimates the memory that the records take.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn count_in_scope(&self, scope: &str) -> usize {
        self.index.get(scope).map_or(0, BTreeSet::len)
    }

    pub fn get(&self, name: &str) -> Option<Arc<R>> {
        self.records.as_ref()?.get(name).cloned()
    }

    /// Returns whether the collection has been listed and has no such record.
    pub fn lacks(&self, name: &str) -> bool {
        self.records.as_ref().is_some_and(|records| !records.contains_key(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &R)> {
        self.records.iter().flatten().map(|(name, record)| (&**name, &**record))
    }

    /// Returns a (subject, name) pair for each record in `scope`.
    pub fn in_scope<'a>(&'a self, scope: &str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a, R> {
        self.index.get(scope).into_iter().flatten().map(|(subject, name)| (&**subject, &**name))
    }

    pub fn names_under<'a>(&'a self, (scope, subject): IndexKey<'a>) -> impl Iterator<Item = &'a str> {
        let from = self.index.get(scope).map(|entries| entries.range((Box::from(subject), Box::default())..));
        from.into_iter()
            .flatten()
            .take_while(move |(listed, _)| **listed == *subject)
            .map(|(_, name)| &**name)
    }

    pub fn records_under<'a>(&'a self, index_key: IndexKey<'a>) -> impl Iterator<Item = Arc<R>> {
        self.names_under(index_key).filter_map(|name| self.get(name))
    }

    pub fn has_any_under(&self, index_key: IndexKey<'_>) -> bool {
        self.names_under(index_key).next().is_some()
    }

    /// Returns whether the copy with this name has `sync`'s labels for this cluster.
    pub fn is_ours(&self, name: &str) -> bool {
        self.get(name).is_some_and(|copy| copy.meta().is_some_and(|meta| meta.owner == Manager::Sync))
    }

    /// Returns the id of another cluster that one of the records was mirrored for.
    pub fn other_cluster(&self) -> Option<&str> {
        self.records.as_ref()?.get(self.of_other_clusters.first()?)?.meta()?.other_cluster.as_deref()
    }

    /// Sets or removes one record, and returns the previous record.
    pub fn set(&mut self, name: &str, record: Option<Arc<R>>) -> Option<Arc<R>> {
        let records = self.records.as_mut()?;
        let old = match record.clone() {
            Some(record) => records.insert(name.into(), record),
            None => records.remove(name),
        };
        if let Some(old) = &old {
            self.take_out_of_index(name, old);
        }
        if let Some(record) = &record {
            self.put_in_index(name, record);
        }
        old
    }

    /// Replaces all records, and returns the previous list if there was one.
    pub fn replace(&mut self, all: Records<R>) -> Option<Records<R>> {
        let old = std::mem::take(self).records;
        for (name, record) in &all {
            self.put_in_index(name, record);
        }
        self.records = Some(all);
        old
    }

    fn put_in_index(&mut self, name: &str, record: &R) {
        self.size += entry_size(name) + record.size();
        for (scope, subject) in record.index_keys() {
            self.index.entry(scope.into()).or_default().insert((subject.into(), name.into()));
        }
        if record.meta().is_some_and(|meta| meta.other_cluster.is_some()) {
            self.of_other_clusters.insert(name.into());
        }
    }

    fn take_out_of_index(&mut self, name: &str, record: &R) {
        self.size -= entry_size(name) + record.size();
        for (scope, subject) in record.index_keys() {
            let Some(entries) = self.index.get_mut(scope) else { continue };
            entries.remove(&(subject.into(), name.into()));
            if entries.is_empty() {
                self.index.remove(scope);
            }
        }
        self.of_other_clusters.remove(name);
    }
}
