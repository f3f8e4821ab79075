//! Listing, creating and deleting locks, for the `lock` command.

use http::StatusCode;

use super::{
    index::LockIndex,
    lock::{LOCKS, Lock},
};
use crate::{
    apiserver::client::{ApiError, InstallError},
    common::config::Namespace,
    resources::rancher::ace::AceApi,
};

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("cannot {0} the lock: {1}")]
    Api(&'static str, ApiError),
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error("the namespace {0} does not exist; name the proxy's with --namespace")]
    NoNamespace(Namespace),
    #[error("there is no lock named {0} in the namespace {1}; `ace-proxy lock list` shows those there are")]
    Unknown(String, Namespace),
}

/// Lists all locks. The list is empty if the CRD is missing.
pub async fn list(ace: &AceApi) -> Result<LockIndex, ApiError> {
    Ok(LockIndex::new(ace.of(LOCKS).list_if_served(Lock::decode).await?))
}

/// Creates a lock, and its CRD if the CRD is missing.
pub async fn create(ace: &AceApi, lock: &Lock) -> Result<(), LockError> {
    let api = ace.of(LOCKS);
    let mut created = api.create(&lock.name, lock.encode()).await;
    if matches!(&created, Err(ApiError::Status { code: StatusCode::NOT_FOUND, name: None, .. })) {
        Lock::definition().install(&api).await?;
        created = api.create(&lock.name, lock.encode()).await;
    }
    created.map_err(|error| match error {
        error if error.is(StatusCode::NOT_FOUND) => LockError::NoNamespace(ace.namespace.clone()),
        error => LockError::Api("create", error),
    })
}

pub async fn delete(ace: &AceApi, name: &str) -> Result<(), LockError> {
    let existed = ace.of(LOCKS).delete(name, None).await.map_err(|error| LockError::Api("delete", error))?;
    if existed { Ok(()) } else { Err(LockError::Unknown(name.into(), ace.namespace.clone())) }
}
