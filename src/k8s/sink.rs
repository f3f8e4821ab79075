//! What a follower keeps current.

use std::{sync::Arc, time::Duration};

use super::{
    api::Api,
    error::ApiError,
    list::{Decode, Records, SizeLimit},
};

pub const USUAL_WATCH: Duration = Duration::from_secs(15);

/// The copy that `follow` keeps current.
pub trait Sink: Sync {
    type Record: Send + Sync + 'static;

    /// What makes a record of an object.
    fn decoder(&self) -> Arc<Decode<Self::Record>>;

    /// How long one watch may last. A longer one costs fewer requests, and is found dead later.
    fn longest_watch(&self) -> Duration {
        USUAL_WATCH
    }

    /// The limit for a list.
    fn size_limit(&self) -> SizeLimit<Self::Record> {
        SizeLimit::NONE
    }

    /// Fails if events have made the copy too large. The watch then stops, and the copy stays as it is.
    fn check_size(&self) -> Result<(), ApiError> {
        Ok(())
    }

    /// Runs before each list, perhaps on several connections at once. It may say that the resource is not served, and that this is in order.
    fn prepare(&self, api: &Api) -> impl Future<Output = Result<Presence, ApiError>> + Send;

    /// Takes a whole list, which is given only once a watch is open to follow it.
    fn replace(&self, all: Records<Self::Record>);

    fn apply(&self, name: &str, record: Option<Self::Record>);

    /// Forgets everything: the records are of another cluster, or of a resource that is gone.
    fn clear(&self);

    /// Hears of each failure, after the `Freshness` has.
    fn failed(&self, error: &ApiError);
}

/// Whether a resource is served, and so what a 404 for the whole collection means.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    /// It is a failure.
    Required,
    /// It reads as an empty list.
    MayBeMissing,
    /// The resource is known not to be served, so it is not even listed.
    Missing,
}
