//! The errors of `sync`, and the outcome of work that may have been based on a stale read.

use super::{collection::Collection, wrong_cluster::WrongCluster};
use crate::{
    apiserver::client::{ApiError, InstallError},
    resources::rancher::ClusterId,
};

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error("cannot read {0}: {1}")]
    Read(Collection, ApiError),
    #[error("cannot {0}: {1}")]
    Write(String, ApiError),
    #[error(transparent)]
    Install(#[from] InstallError),
    /// A cluster of a fleet cannot be reached.
    #[error("{0}")]
    Route(String),
    #[error("not everything could be removed; for {0}: {1}")]
    Incomplete(String, String),
    /// A single pass has used up its attempts. The long-running mirror retries instead.
    #[error("the object kept changing while it was being written")]
    KeptChanging,
    #[error("Rancher has no cluster {0}, or is deleting it: check --cluster-id")]
    NoCluster(ClusterId),
    #[error(transparent)]
    WrongCluster(#[from] Box<WrongCluster>),
}

/// The result of work that was based on an earlier read.
#[must_use]
#[derive(PartialEq)]
pub enum Outcome<T = ()> {
    Done(T),
    /// The earlier read is out of date. This is not a failure: the caller reads again and retries.
    Stale,
}

impl Outcome {
    pub fn stale_unless(is_current: bool) -> Self {
        if is_current { Self::Done(()) } else { Self::Stale }
    }
}
