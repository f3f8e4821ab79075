//! Listing and ending sessions, for the `session` command.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::session::{Published, SESSIONS, SILENCE, Session, last_renewals};
use crate::{apiserver::client::ApiError, common::config::Namespace, resources::rancher::ace::AceApi};

const END_TIMEOUT: Duration = Duration::from_secs(10);
const END_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(
        "the CRD for acesessions is not installed, so no proxy publishes its sessions here; `ace-proxy doctor --config FILE` says why"
    )]
    NoCrd,
    #[error("cannot {0}: {1}")]
    Api(&'static str, ApiError),
    #[error(
        "there is no session {0} in the namespace {1}; `ace-proxy session list` shows those that are open"
    )]
    Unknown(String, Namespace),
    #[error(
        "the replica {0} has not confirmed the end within {END_TIMEOUT:?}: it has crashed, or cannot reach the apiserver"
    )]
    Unconfirmed(String),
}

pub struct SessionListing {
    /// The open sessions, oldest first.
    pub open: Vec<Session>,
    /// The number of stored sessions whose replicas have stopped.
    pub abandoned: usize,
}

pub async fn list(ace: &AceApi) -> Result<SessionListing, SessionError> {
    let listed = ace.of(SESSIONS).list(Published::decode).await.map_err(|error| match error {
        error if error.is(StatusCode::NOT_FOUND) => SessionError::NoCrd,
        error => SessionError::Api("list the sessions", error),
    })?;
    let renewals = last_renewals(listed.records.values());
    let oldest_renewal = Timestamp::now() - SILENCE;
    let sessions = listed.records.values().map(|published| &published.session);
    let mut open: Vec<_> =
        sessions.filter(|session| renewals[&session.replica] > oldest_renewal).cloned().collect();
    open.sort_by(|a, b| (a.started_at, &a.id).cmp(&(b.started_at, &b.id)));
    Ok(SessionListing { abandoned: listed.records.len() - open.len(), open })
}

/// Asks for a session to end, and waits until its replica has deleted the object.
pub async fn end(ace: &AceApi, id: &str, reason: &str) -> Result<Session, SessionError> {
    let api = ace.of(SESSIONS);
    let failed = |error| SessionError::Api("end the session", error);
    let stored = api.get(id).await.map_err(failed)?.as_ref().and_then(Published::decode);
    let session = stored.ok_or_else(|| SessionError::Unknown(id.into(), ace.namespace.clone()))?.session;
    match api.patch(id, Published::encode_end(reason)).await {
        Err(error) if !error.is(StatusCode::NOT_FOUND) => return Err(failed(error)),
        _ => {}
    }
    let withdrawn = async {
        while api.get(id).await?.is_some() {
            sleep(END_POLL).await;
        }
        Ok(())
    };
    let confirmed = timeout(END_TIMEOUT, withdrawn).await;
    confirmed.map_err(|_| SessionError::Unconfirmed(session.replica.clone()))?.map_err(failed)?;
    Ok(session)
}
