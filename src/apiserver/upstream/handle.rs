//! The handle through which the rest of the process uses an apiserver and its credential.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use http::{Response, StatusCode};
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tracing::Instrument;

use super::{
    active_credential::{ActiveCredential, CredentialState, CurrentCredential, UpstreamError},
    credential::Cluster,
    credential_manager::{Cause, CredentialManager, Message},
    transport::{ConnectionKind, Credentials, Outbound, Pool, ReplyBody, SendError},
};
use crate::common::{
    identity::{Identity, ImpersonationMode},
    telemetry::Reloads,
};

/// How long a request waits for the credential to be fetched or checked.
const CREDENTIAL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CREDENTIALS_TRIED: usize = 3;

/// A handle to an apiserver. A background task keeps the credential current until the last clone is dropped.
#[derive(Clone)]
pub struct Upstream {
    published: Arc<CurrentCredential>,
    manager: mpsc::UnboundedSender<Message>,
}

/// The state of an upstream that the metrics report.
pub struct UpstreamStatus {
    pub has_bad_credential: bool,
    pub certificate_expiry: Option<Timestamp>,
    pub reloads: Reloads,
}

impl Upstream {
    pub fn start(cluster: Cluster) -> Self {
        let published = Arc::new(CurrentCredential::default());
        let (manager, messages) = mpsc::unbounded_channel();
        tokio::spawn(CredentialManager::new(cluster, published.clone()).run(messages).in_current_span());
        Self { published, manager }
    }

    /// Returns an upstream that never has a credential.
    #[cfg(feature = "bench")]
    pub fn detached() -> Self {
        Self { published: Arc::default(), manager: mpsc::unbounded_channel().0 }
    }

    /// Switches to another kubeconfig or identity as soon as that one yields a credential.
    pub fn switch_to(&self, cluster: Cluster) {
        let _ = self.manager.send(Message::Switch(Box::new(cluster)));
    }

    /// Returns a number that changes whenever the bearer token is replaced.
    pub fn credential_version(&self) -> u64 {
        self.published.credential_version.load(Ordering::Acquire)
    }

    /// Asks the supplier for the token again, and waits for the answer. This does nothing for a kubeconfig,
    /// whose files are polled anyway.
    pub async fn read_credential_again(&self) {
        let (reply, done) = oneshot::channel();
        let _ = self.manager.send(Message::ReadAgain(reply));
        let _ = timeout(CREDENTIAL_TIMEOUT, done).await;
    }

    /// Returns a channel that is notified when the route changes, so that requests may reach a different
    /// cluster.
    pub fn route_changes(&self) -> watch::Receiver<()> {
        self.published.route_changes.subscribe()
    }

    /// Returns the reason why the credential is not ready, if it is not.
    pub fn problem(&self) -> Option<String> {
        match &*self.published.state.borrow() {
            CredentialState::Starting => Some("waiting for the proxy's own credential".into()),
            state => state.problem().map(|why| format!("the proxy's own credential is at fault: {why}")),
        }
    }

    pub fn status(&self) -> UpstreamStatus {
        let state = self.published.state.borrow();
        UpstreamStatus {
            has_bad_credential: state.problem().is_some(),
            certificate_expiry: state.active().and_then(|active| active.dialer.certificate_expiry),
            reloads: *self.published.reloads.lock(),
        }
    }

    /// Waits until the first attempt to obtain a credential has finished, however long a plugin is allowed to
    /// run.
    pub async fn started(&self) {
        let mut state = self.published.state.subscribe();
        let _ = state.wait_for(|state| !matches!(state, CredentialState::Starting)).await;
    }

    pub(super) async fn active(&self) -> Result<Arc<ActiveCredential>, UpstreamError> {
        if let Some(active) = self.published.active.load_full() {
            return Ok(active);
        }
        let _ = Box::pin(timeout(CREDENTIAL_TIMEOUT, self.started())).await;
        let state = self.published.state.borrow();
        let why =
            || state.problem().cloned().unwrap_or_else(|| "the credential is still being fetched".into());
        state.active().cloned().ok_or_else(|| UpstreamError::Credential(why()))
    }

    /// Sends a request with the proxy's credential. A 401 is returned only if that credential is known to be
    /// valid.
    pub(super) async fn send(
        &self,
        pool: &Pool,
        on_behalf_of: Option<(&Identity, ImpersonationMode)>,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, UpstreamError> {
        // A pod behind the apiserver can answer 401 to a write that it has carried out.
        let may_have_acted = on_behalf_of.is_some()
            && request.connection_kind == ConnectionKind::Dedicated
            && !request.method.is_safe();
        for _ in 0..MAX_CREDENTIALS_TRIED {
            let active = self.active().await?;
            let credentials = match on_behalf_of {
                Some((identity, mode)) => {
                    Credentials::OnBehalfOf(active.authorization.as_ref(), identity, mode)
                }
                None => Credentials::Own(active.authorization.as_ref()),
            };
            let response = match pool.send(&active.dialer, credentials, request).await {
                // Only the probe of a new connection has been sent.
                Err(SendError::Unauthorized) => {
                    Box::pin(self.investigate(active)).await?;
                    continue;
                }
                sent => sent?,
            };
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            match Box::pin(self.investigate(active)).await? {
                Cause::NotOurs => return Ok(response),
                // A 401 from the apiserver means that nothing was done, so even a write may be retried.
                Cause::Replaced if request.body.is_replayable() && !may_have_acted => {}
                Cause::Replaced => break,
            }
        }
        Err(UpstreamError::Credential(
            "the credential was refused and has just been replaced; try again".into(),
        ))
    }

    async fn investigate(&self, active: Arc<ActiveCredential>) -> Result<Cause, UpstreamError> {
        let (reply, cause) = oneshot::channel();
        let _ = self.manager.send(Message::Unauthorized(active, reply));
        match timeout(CREDENTIAL_TIMEOUT, cause).await {
            Ok(Ok(cause)) => cause,
            _ => Err(UpstreamError::Credential(
                "the credential was refused, and a new one is still being fetched".into(),
            )),
        }
    }
}
