//! The task that fetches, renews and checks the proxy's credential.
//!
//! Requests only read the result, so a slow plugin blocks no worker, and only one instance of a plugin runs
//! at a time.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use http::StatusCode;
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, MissedTickBehavior},
};
use tracing::{debug, info, warn};

use super::{
    active_credential::{ActiveCredential, CredentialState, CurrentCredential, UpstreamError},
    credential::Cluster,
    transport::{ConnectionKind, Credentials, Outbound, Pool},
};
use crate::{
    common::util::files::{Files, POLL_INTERVAL},
    net::outbound::Endpoint,
};

const LONGEST_RETRY: Duration = Duration::from_secs(5);
const REFUSED: &str = "the apiserver refuses the credential, even after a reload";

/// The cause of a 401 response.
#[derive(Debug, PartialEq)]
pub(super) enum Cause {
    /// The response came from a server behind the apiserver, such as a proxied Service.
    NotOurs,
    /// The apiserver refused the credential, which has since been replaced.
    Replaced,
}

/// The apiserver's own answer to a credential.
#[derive(Clone)]
enum Probe {
    Accepted,
    Refused,
    Unanswered(UpstreamError),
}

pub(super) enum Message {
    Switch(Box<Cluster>),
    /// A server in front of the apiserver refused the token. The sender is dropped when the token has been
    /// read again.
    ReadAgain(oneshot::Sender<()>),
    /// A request that used this credential received a 401.
    Unauthorized(Arc<ActiveCredential>, oneshot::Sender<Result<Cause, UpstreamError>>),
}

pub(super) struct CredentialManager {
    published: Arc<CurrentCredential>,
    cluster: Cluster,
    /// The endpoint that the last credential was for.
    route: Option<Arc<Endpoint>>,
    renew_at: Option<Instant>,
    failures: u32,
}

impl CredentialManager {
    pub fn new(cluster: Cluster, published: Arc<CurrentCredential>) -> Self {
        Self { published, cluster, route: None, renew_at: None, failures: 0 }
    }

    pub async fn run(mut self, mut receiver: mpsc::UnboundedReceiver<Message>) {
        self.renew(false).await;
        let mut tick = tokio::time::interval(POLL_INTERVAL);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut messages = Vec::new();
        loop {
            tokio::select! {
                received = receiver.recv_many(&mut messages, usize::MAX) => match received {
                    0 => return,
                    _ => self.handle(std::mem::take(&mut messages)).await,
                },
                _ = tick.tick() => self.keep_up().await,
            }
        }
    }

    async fn keep_up(&mut self) {
        let reloaded = self.cluster.files.poll_changed() && self.reload();
        if reloaded || self.renew_at.is_some_and(|due| due <= Instant::now()) {
            self.renew(self.was_refused()).await;
        }
    }

    /// Handles a batch of messages. All 401s in the batch share one probe.
    async fn handle(&mut self, messages: Vec<Message>) {
        let mut waiting = Vec::new();
        let mut waiting_for_read = Vec::new();
        for message in messages {
            match message {
                Message::Unauthorized(active, reply) => waiting.push((active, reply)),
                Message::ReadAgain(reply) => waiting_for_read.push(reply),
                Message::Switch(cluster) => {
                    self.cluster = *cluster;
                    self.published.reloads.lock().is_failing = false;
                    self.renew(self.was_refused()).await;
                }
            }
        }
        if !waiting_for_read.is_empty() && self.cluster.source.is_none() {
            self.renew(self.was_refused()).await;
        }
        drop(waiting_for_read);
        let current = self.published.active.load_full();
        let is_current = |active: &Arc<ActiveCredential>| {
            current.as_ref().is_some_and(|current| Arc::ptr_eq(current, active))
        };
        let mut result = None;
        if let Some((active, _)) = waiting.iter().find(|(active, _)| is_current(active)) {
            result = Some(probe(active).await);
        }
        if let Some(Probe::Refused) = result {
            warn!("the apiserver refused the proxy's credential; reloading it");
            self.reload();
            self.renew(true).await;
        }
        for (active, reply) in waiting {
            let _ = reply.send(cause(result.clone().filter(|_| is_current(&active))));
        }
    }

    fn was_refused(&self) -> bool {
        matches!(*self.published.state.borrow(), CredentialState::Refused(_))
    }

    /// Reloads the kubeconfig and its files, and returns whether that succeeded. After a failure the last
    /// valid ones stay in use.
    fn reload(&mut self) -> bool {
        let Some(source) = &self.cluster.source else { return false };
        let mut files = Files::default();
        let loaded = Cluster::load_with(source, &mut files);
        let applied = loaded.is_ok();
        match loaded {
            Ok(cluster) => {
                info!("reloaded the proxy's credential");
                self.cluster = cluster;
            }
            Err(error) => warn!(%error, "cannot reload the proxy's credential; keeping the last good one"),
        }
        self.cluster.files = files;
        self.published.reloads.lock().record(applied);
        applied
    }

    async fn renew(&mut self, after_refusal: bool) {
        let (active, expires) = match self.cluster.activate().await {
            Ok(opened) => opened,
            Err(error) => {
                return self.fail(&error.to_string(), after_refusal, error.retry_delay(self.failures));
            }
        };
        if after_refusal {
            match probe(&active).await {
                Probe::Accepted => info!("the apiserver accepts the proxy's credential again"),
                Probe::Refused => return self.fail(REFUSED, true, None),
                Probe::Unanswered(error) => {
                    return self.fail(&format!("the credential was refused, and now {error}"), true, None);
                }
            }
        }
        self.failures = 0;
        let delay = expires.map(|expires| renewal_delay(expires, Timestamp::now()));
        self.renew_at = delay.or(self.cluster.refresh_interval()).map(|delay| Instant::now() + delay);
        let route = active.dialer.endpoint.clone();
        if self.route.replace(route.clone()).is_some_and(|last| !last.has_same_route(&route)) {
            info!(server = %route, "the apiserver's address changed");
            self.published.route_changes.send_replace(());
        }
        let authorization = active.authorization.clone();
        let before = self.published.replace(CredentialState::Ready(Arc::new(active)));
        if before.active().is_some_and(|before| before.authorization != authorization) {
            self.published.credential_version.fetch_add(1, Ordering::Release);
        }
    }

    fn fail(&mut self, why: &str, after_refusal: bool, delay: Option<Duration>) {
        // The user of a supplied token sees the error on each request and decides whether to log it.
        let is_ours_to_tell = self.cluster.source.is_some();
        if is_ours_to_tell && (self.failures < 2 || self.failures.is_multiple_of(12)) {
            warn!(error = why, "the proxy has no fresh credential of its own");
        } else {
            debug!(error = why, "the proxy still has no fresh credential of its own");
        }
        self.failures = self.failures.saturating_add(1);
        let backoff = Duration::from_secs(self.failures.into()).min(LONGEST_RETRY);
        self.renew_at = Some(Instant::now() + delay.unwrap_or(backoff));
        let state = after_failure(&self.published.state.borrow(), why, after_refusal);
        self.published.replace(state);
    }
}

/// Returns the state after a failed renewal. A credential that has not been refused stays in use.
fn after_failure(state: &CredentialState, why: &str, after_refusal: bool) -> CredentialState {
    match state {
        _ if after_refusal => CredentialState::Refused(why.into()),
        CredentialState::Ready(_) => state.clone(),
        _ => CredentialState::Unavailable(why.into()),
    }
}

/// Returns the cause for a request that received a 401. `result` is `None` if the request's credential had
/// already been replaced.
fn cause(result: Option<Probe>) -> Result<Cause, UpstreamError> {
    match result {
        Some(Probe::Accepted) => Ok(Cause::NotOurs),
        Some(Probe::Refused) | None => Ok(Cause::Replaced),
        Some(Probe::Unanswered(error)) => Err(error),
    }
}

/// Tests the credential on the apiserver itself. Anyone who can proxy to a pod can cause a 401, and must not
/// be able to make the proxy unready that way.
async fn probe(active: &ActiveCredential) -> Probe {
    let mut request = Outbound::probe("/api", ConnectionKind::Dedicated);
    let credentials = Credentials::Own(active.authorization.as_ref());
    match Pool::default().send(&active.dialer, credentials, &mut request).await {
        Ok(response) if response.status() == StatusCode::UNAUTHORIZED => Probe::Refused,
        Ok(_) => Probe::Accepted,
        Err(error) => Probe::Unanswered(error.into()),
    }
}

/// Returns the time until renewal: three quarters of the credential's remaining lifetime, which leaves time
/// for retries.
fn renewal_delay(expires: Timestamp, now: Timestamp) -> Duration {
    match Duration::try_from(expires.duration_since(now)) {
        Ok(left) => (left / 4 * 3).clamp(Duration::from_secs(1), Duration::from_hours(24)),
        Err(_already_expired) => Duration::from_secs(10),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::{outbound::Dialer, tls::client::Trust};

    #[test]
    fn a_failed_renewal_costs_only_a_credential_that_was_refused() {
        let dialer = Dialer::new(
            &Arc::new(Endpoint::new("https://127.0.0.1", None, None, Trust::Anyone).unwrap()),
            None,
        );
        let ready = CredentialState::Ready(Arc::new(ActiveCredential {
            anonymous: dialer.clone(),
            dialer,
            authorization: None,
        }));
        assert!(after_failure(&ready, "plugin", false).active().is_some());
        assert!(matches!(after_failure(&ready, "plugin", true), CredentialState::Refused(_)));
        assert!(matches!(
            after_failure(&CredentialState::Starting, "plugin", false),
            CredentialState::Unavailable(_)
        ));
    }

    #[test]
    fn a_401_is_passed_on_only_if_the_apiserver_takes_that_very_credential() {
        assert_eq!(cause(Some(Probe::Accepted)).unwrap(), Cause::NotOurs);
        assert_eq!(cause(Some(Probe::Refused)).unwrap(), Cause::Replaced);
        assert_eq!(cause(None).unwrap(), Cause::Replaced);
        assert!(cause(Some(Probe::Unanswered(UpstreamError::Unreachable("down".into())))).is_err());
    }

    #[test]
    fn renewal_leaves_time_to_retry_and_never_spins() {
        let now = Timestamp::UNIX_EPOCH;
        let delay = |left| renewal_delay(Timestamp::from_second(left).unwrap(), now).as_secs();
        assert_eq!([3600, 1, 0, -5, 10_000_000].map(delay), [2700, 1, 1, 10, 86_400]);
    }
}
