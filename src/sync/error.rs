//! Why `sync` could not do something.

use super::{collection::Collection, wrong_cluster::WrongCluster};
use crate::{
    k8s::{ApiError, InstallError},
    rancher::ClusterId,
};

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error("cannot read {0}: {1}")]
    Read(Collection, ApiError),
    #[error("cannot {0}: {1}")]
    Write(String, ApiError),
    #[error(transparent)]
    Install(#[from] InstallError),
    /// There is no way to reach a cluster of a fleet.
    #[error("{0}")]
    Route(String),
    #[error("not everything could be removed; for {0}: {1}")]
    Incomplete(String, String),
    #[error("it changed after it was read")]
    Outdated,
    #[error("Rancher has no cluster {0}, or is deleting it: check --cluster-id")]
    NoCluster(ClusterId),
    #[error(transparent)]
    WrongCluster(#[from] Box<WrongCluster>),
}

impl SyncError {
    /// Whether it is only the lack of something that `sync` can do without.
    pub(super) fn is_bearable(&self) -> bool {
        matches!(self, Self::Read(of, error) if of.is_withheld_by(error))
    }
}
