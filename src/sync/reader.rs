//! Reading the collections of either cluster.

use std::sync::Arc;

use super::{
    collection::Collection,
    error::SyncError,
    metrics::{Operation, SyncCounters},
    record::Record,
};
use crate::{
    apiserver::client::{Api, ApiError, Object, Records, SizeLimit},
    resources::rancher::ClusterId,
};

/// A source of API clients for collections, with the reads that are built on them.
pub trait Reader: Sync {
    fn api(&self, collection: Collection) -> Api;

    /// Returns the cluster that records are read for, or `None` for all clusters.
    fn cluster(&self) -> Option<&ClusterId>;

    fn counters(&self) -> &SyncCounters;

    /// Returns the limit on the memory that the records of one collection may use.
    fn size_limit<R: Record>(&self) -> SizeLimit<R> {
        SizeLimit::NONE
    }

    fn get<R: Record>(&self, name: &str) -> impl Future<Output = Result<Option<Arc<R>>, SyncError>> + Send {
        async move {
            let object = self.object(R::COLLECTION, name).await?;
            Ok(object.and_then(|object| R::read(&object, self.cluster())).map(Arc::new))
        }
    }

    fn object(
        &self,
        collection: Collection,
        name: &str,
    ) -> impl Future<Output = Result<Option<Object>, SyncError>> + Send {
        async move { self.api(collection).get(name).await.map_err(|error| self.failed_read(collection, error)) }
    }

    /// Lists a collection once. If its CRD is missing downstream, the list is empty.
    fn list<R: Record>(&self) -> impl Future<Output = Result<Records<R>, SyncError>> + Send {
        async {
            let api = self.api(R::COLLECTION);
            let id = self.cluster().cloned();
            match api.list_within(self.size_limit(), move |object| R::read(object, id.as_ref())).await {
                Ok(listed) => Ok(listed.records),
                Err(error) if api.resource.is_optional && api.is_missing(&error).await => {
                    Ok(Records::default())
                }
                Err(error) => Err(self.failed_read(R::COLLECTION, error)),
            }
        }
    }

    /// Counts a failed read, and returns its error.
    fn failed_read(&self, collection: Collection, error: ApiError) -> SyncError {
        if !collection.is_absent(&error) {
            self.counters().failed(collection.side(), Operation::Read);
        }
        SyncError::Read(collection, error)
    }
}
