//! The interface between the list-and-watch loop and the cache that the loop fills.

use std::{sync::Arc, time::Duration};

use super::{
    api::Api,
    error::ApiError,
    list::{Decode, Records, SizeLimit},
};

pub const USUAL_WATCH: Duration = Duration::from_secs(15);

/// A cache that `follow` keeps current.
pub trait Sink: Sync {
    type Record: Send + Sync + 'static;

    /// Returns the function that converts an object to a record.
    fn decoder(&self) -> Arc<Decode<Self::Record>>;

    /// Returns how long one watch may last. Longer watches need fewer requests, but a dead watch is detected
    /// later.
    fn longest_watch(&self) -> Duration {
        USUAL_WATCH
    }

    /// Returns the size limit for a list.
    fn size_limit(&self) -> SizeLimit<Self::Record> {
        SizeLimit::NONE
    }

    /// Fails if events have made the cache too large. The watch then stops, and the cache keeps its content.
    fn check_size(&self) -> Result<(), ApiError> {
        Ok(())
    }

    /// Runs before each list, possibly on several connections at once. The result says whether the resource
    /// may be missing.
    fn prepare(&self, api: &Api) -> impl Future<Output = Result<Presence, ApiError>> + Send;

    /// Replaces the cache with a complete list. This is called only after the watch that follows the list is
    /// open.
    fn replace(&self, all: Records<Self::Record>);

    fn apply(&self, name: &str, record: Option<Self::Record>);

    /// Empties the cache, because the records belong to another cluster or to a resource that no longer
    /// exists.
    fn clear(&self) {
        self.replace(Records::default());
    }

    /// Is called on each failure, after the `Freshness` has recorded the failure.
    fn failed(&self, _error: &ApiError) {}
}

/// Whether a resource is served, which determines the meaning of a 404 for the whole collection.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    /// A 404 is a failure.
    Required,
    /// A 404 is treated as an empty list.
    MayBeMissing,
    /// The resource is known not to be served, so no list is requested.
    Missing,
}
