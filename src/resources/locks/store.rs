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
    #[error("the cluster has no CRD for locks or no namespace {0}, so no ace-proxy reads locks there")]
    NoProxy(Namespace),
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

/// What [`ensure`] had to do.
#[derive(Clone, Copy)]
pub enum Ensured {
    Created,
    Unchanged,
    Replaced,
}

/// Makes sure that the cluster has a lock of this name that stops at least what `lock` stops. No CRD is installed,
/// because a kubeconfig may also have clusters that have nothing to do with ace-proxy.
pub async fn ensure(ace: &AceApi, lock: &Lock) -> Result<Ensured, LockError> {
    let api = ace.of(LOCKS);
    let create_if_missing = async |name: &str| match api.create(name, lock.encode()).await {
        Ok(()) => Ok(true),
        Err(error) if error.is(StatusCode::CONFLICT) => Ok(false),
        Err(error) if error.is(StatusCode::NOT_FOUND) => Err(LockError::NoProxy(ace.namespace.clone())),
        Err(error) => Err(LockError::Api("create", error)),
    };
    if create_if_missing(&lock.name).await? {
        return Ok(Ensured::Created);
    }
    let stored = api.get(&lock.name).await.map_err(|error| LockError::Api("read", error))?;
    if stored.as_ref().and_then(Lock::decode).is_some_and(|stored| stored.covers(lock)) {
        return Ok(Ensured::Unchanged);
    }
    // A responder may not change a lock. A second lock holds while the first is deleted and created again.
    let interim = interim_name(&lock.name);
    let failed = |error| LockError::Api("replace", error);
    create_if_missing(&interim).await?;
    api.delete(&lock.name, None).await.map_err(failed)?;
    api.create(&lock.name, lock.encode()).await.map_err(failed)?;
    api.delete(&interim, None).await.map_err(failed)?;
    Ok(Ensured::Replaced)
}

/// Deletes a lock, and the second lock that an interrupted [`ensure`] has left. Returns whether either existed.
pub async fn lift(ace: &AceApi, name: &str) -> Result<bool, LockError> {
    let (api, interim) = (ace.of(LOCKS), interim_name(name));
    let deleted = tokio::try_join!(api.delete(name, None), api.delete(&interim, None));
    deleted.map(|(lock, interim)| lock || interim).map_err(|error| LockError::Api("delete", error))
}

fn interim_name(name: &str) -> String {
    format!("{name}.interim")
}
