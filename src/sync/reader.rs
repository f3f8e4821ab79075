//! Reading one collection, on either side.

use std::sync::Arc;

use http::StatusCode;

use super::{
    collection::Collection,
    error::SyncError,
    metrics::{Operation, SyncCounters},
    record::Record,
};
use crate::{
    k8s::{Api, ApiError, Object, Records, SizeLimit},
    rancher::ClusterId,
};

/// What knows where the collections are.
pub trait Reader: Sync {
    fn api(&self, collection: Collection) -> Api;

    /// The cluster that records are read for; `None` for all of them.
    fn cluster(&self) -> Option<&ClusterId>;

    fn counters(&self) -> &SyncCounters;

    /// The most memory that the records of one collection may take.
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

    /// Lists once. A missing CRD downstream reads as an empty list.
    fn list<R: Record>(&self) -> impl Future<Output = Result<Records<R>, SyncError>> + Send {
        async {
            let api = self.api(R::COLLECTION);
            let id = self.cluster().cloned();
            match api.list_within(self.size_limit(), move |object| R::read(object, id.as_ref())).await {
                Ok(listed) => Ok(listed.records),
                Err(error) if error.is(StatusCode::NOT_FOUND) && api.resource.is_optional => {
                    Ok(Records::default())
                }
                Err(error) => Err(self.failed_read(R::COLLECTION, error)),
            }
        }
    }

    /// Counts a read that failed, unless `sync` can do without it.
    fn failed_read(&self, collection: Collection, error: ApiError) -> SyncError {
        if !collection.is_withheld_by(&error) {
            self.counters().failed(collection.side(), Operation::Read);
        }
        SyncError::Read(collection, error)
    }
}
