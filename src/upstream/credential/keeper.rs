//! The one task that fetches, renews and checks the proxy's credential.
//!
//! Requests only ever read the result, so a slow plugin stalls no reactor and runs once at a time.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode, uri::PathAndQuery};
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, MissedTickBehavior},
};
use tracing::{debug, info, warn};

use super::cluster::Cluster;
use crate::{
    telemetry::METRICS,
    upstream::{
        Finding, Session, Shared, Standing, UpstreamError,
        transport::{Lane, Outbound, OutboundBody, Pool},
    },
    util::files::{Files, POLL_INTERVAL},
};

const RELOAD_SOURCE: &str = "upstream";
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const REFUSED: &str = "the apiserver refuses it, also after reloading it";

type Reply = oneshot::Sender<Result<Finding, UpstreamError>>;

pub enum Message {
    Switch(Box<Cluster>),
    /// A request made with this session got a 401.
    Suspect(Arc<Session>, Reply),
}

pub struct Keeper {
    shared: Arc<Shared>,
    cluster: Cluster,
    last_server: Option<String>,
    /// Whether the apiserver turned down the last credential that it saw.
    refused: bool,
    renew_at: Option<Instant>,
    failures: u32,
}

impl Keeper {
    pub fn new(cluster: Cluster, shared: Arc<Shared>) -> Self {
        METRICS.loaded(RELOAD_SOURCE);
        Self { shared, cluster, last_server: None, refused: false, renew_at: None, failures: 0 }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        self.renew().await;
        let mut tick = tokio::time::interval(POLL_INTERVAL);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut messages = Vec::new();
        loop {
            tokio::select! {
                received = inbox.recv_many(&mut messages, usize::MAX) => match received {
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
            self.renew().await;
        }
    }

    /// A whole batch of 401s shares one investigation.
    async fn handle(&mut self, messages: Vec<Message>) {
        let mut suspects = Vec::new();
        for message in messages {
            match message {
                Message::Suspect(session, reply) => suspects.push((session, reply)),
                Message::Switch(cluster) => {
                    self.cluster = *cluster;
                    METRICS.loaded(RELOAD_SOURCE);
                    self.renew().await;
                }
            }
        }
        let current = self.shared.session.load_full();
        let is_current = |session: &Arc<Session>| current.as_ref().is_some_and(|c| Arc::ptr_eq(c, session));
        let accepted = match suspects.iter().find(|(session, _)| is_current(session)) {
            Some((session, _)) => is_accepted(session).await,
            None => Ok(true),
        };
        if matches!(accepted, Ok(false)) {
            warn!("the apiserver refused the proxy's credential; reloading it");
            self.refused = true;
            self.reload();
            self.renew().await;
        }
        for (session, reply) in suspects {
            let _ = reply.send(match &accepted {
                Ok(true) if is_current(&session) => Ok(Finding::NotOurs),
                Ok(_) => Ok(Finding::Replaced),
                Err(unreachable) => Err(unreachable.clone()),
            });
        }
    }

    /// Reads the kubeconfig and its files again; a failure leaves the last good ones.
    fn reload(&mut self) -> bool {
        let mut files = Files::default();
        let loaded = Cluster::load_with(&self.cluster.source, &mut files);
        let applied = loaded.is_ok();
        match loaded {
            Ok(cluster) => {
                info!("reloaded the proxy's credential");
                self.cluster = cluster;
            }
            Err(error) => warn!(%error, "cannot reload the proxy's credential; keeping the last good one"),
        }
        self.cluster.files = files;
        METRICS.reloaded(RELOAD_SOURCE, applied);
        applied
    }

    async fn renew(&mut self) {
        let (session, expires) = match self.cluster.open_session().await {
            Ok(opened) => opened,
            Err(error) => return self.fail(error.to_string(), error.retry_delay(self.failures)),
        };
        if self.refused {
            match is_accepted(&session).await {
                Ok(true) => info!("the apiserver accepts the proxy's credential again"),
                Ok(false) => return self.fail(REFUSED.into(), None),
                Err(error) => return self.fail(format!("it was refused, and now {error}"), None),
            }
        }
        (self.refused, self.failures) = (false, 0);
        self.renew_at = expires.map(|expires| Instant::now() + renewal_delay(expires, Timestamp::now()));
        let server = self.cluster.server();
        if self.last_server.replace(server.clone()).is_some_and(|last| last != server) {
            info!(server, "the apiserver's address changed");
            self.shared.moves.send_replace(());
        }
        METRICS.certificate_expires("upstream_client", session.dialer.certificate_expiry);
        self.shared.session.store(Some(Arc::new(session)));
        self.shared.standing.send_replace(Standing::Usable);
        METRICS.credential_refused.set(0);
    }

    /// A credential that has not been refused stays in use while its renewal fails.
    fn fail(&mut self, why: String, delay: Option<Duration>) {
        if self.failures < 2 || self.failures.is_multiple_of(12) {
            warn!(error = why, "the proxy has no fresh credential of its own");
        } else {
            debug!(error = why, "the proxy still has no fresh credential of its own");
        }
        let backoff = Duration::from_secs(u64::from(self.failures) + 1).min(Duration::from_secs(5));
        self.renew_at = Some(Instant::now() + delay.unwrap_or(backoff));
        self.failures = self.failures.saturating_add(1);
        if self.refused || self.shared.session.load().is_none() {
            self.shared.standing.send_replace(Standing::Faulty(why.into()));
            self.shared.session.store(None);
            METRICS.credential_refused.set(1);
        }
    }
}

/// Asks the apiserver itself. Anyone who can proxy to a pod can produce a 401, and must not be
/// able to make the proxy unready with it.
async fn is_accepted(session: &Session) -> Result<bool, UpstreamError> {
    let mut request = Outbound {
        method: Method::GET,
        path: PathAndQuery::from_static("/api"),
        headers: Default::default(),
        body: OutboundBody::default(),
        lane: Lane::Dedicated,
        timeout: Some(PROBE_TIMEOUT),
    };
    let response = Pool::default().send(&session.dialer, session.signature(None), &mut request).await?;
    Ok(response.status() != StatusCode::UNAUTHORIZED)
}

/// Three quarters into what is left of a credential's life, which leaves time to retry.
fn renewal_delay(expires: Timestamp, now: Timestamp) -> Duration {
    match Duration::try_from(expires.duration_since(now)) {
        Ok(left) => (left / 4 * 3).clamp(Duration::from_secs(1), Duration::from_hours(24)),
        Err(_already_expired) => Duration::from_secs(10),
    }
}
