//! What happens to a request: a tower pipeline from the caller's connection to the apiserver.

mod forward;
mod impersonate;
mod pipeline;
mod rate;
mod request_body;
mod response_body;
mod stream;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use tokio::sync::watch;

use self::stream::{Streams, enforce};
pub use self::{
    pipeline::{Worker, pipeline, report},
    rate::RateLimit,
    response_body::ResponseBody,
};
use crate::{
    audit::Auditor,
    authn::{Authenticator, Caller},
    config::{Limits, Requirement},
    refusal::{Reason, Refusal},
    request::Peer,
    tls::ServerTls,
    upstream::Upstream,
    util::clock::Now,
};

/// One version of everything that reloads. A request sees one from start to finish.
pub struct Snapshot {
    /// `None` while ACE is switched off.
    pub authenticator: Option<Authenticator>,
    pub tls: Arc<ServerTls>,
    pub limits: Limits,
    pub rate_limit: Option<Arc<RateLimit>>,
    pub auditor: Option<Auditor>,
}

impl Snapshot {
    fn authenticator(&self) -> Result<&Authenticator, Refusal> {
        let message =
            "the Authorized Cluster Endpoint (ACE) is switched off for this cluster (enabled: false)";
        self.authenticator.as_ref().ok_or_else(|| Refusal::new(Reason::SwitchedOff, message))
    }

    /// Whether an open stream may go on, and if so for how long unless something changes.
    fn recheck(&self, caller: &Caller, peer: &Peer, now: Now) -> Result<Duration, Refusal> {
        let authenticator = self.authenticator()?;
        let certificate = peer.certificate.check(&self.tls.clients, now.wall)?;
        let valid_for = authenticator.recheck(caller, certificate, now)?;
        Ok(certificate.map_or(valid_for, |certificate| valid_for.min(now.until(certificate.expires_at))))
    }
}

/// What all worker threads share.
pub struct Proxy {
    snapshot: ArcSwap<Snapshot>,
    streams: Streams,
    upstream: Upstream,
    /// For SubjectAccessReviews.
    client: kube::Client,
    changes: watch::Sender<()>,
}

impl Proxy {
    /// Every signal on `changes` has the open streams judged again, on the current runtime.
    pub fn start(snapshot: Snapshot, upstream: Upstream, changes: watch::Sender<()>) -> Arc<Self> {
        let (snapshot, client) = (ArcSwap::from_pointee(snapshot), upstream.client());
        let proxy = Arc::new(Self { snapshot, streams: Streams::default(), upstream, client, changes });
        tokio::spawn(enforce(proxy.clone()));
        proxy
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// Whether the connection's handshake no longer suits the rules for client certificates, so
    /// that its client should be sent to make another.
    pub fn wants_new_handshake(&self, peer: &Peer) -> bool {
        let policy = &self.snapshot.load().tls.clients;
        policy.requirement != Requirement::None
            && (peer.certificate.predates(policy)
                || peer.certificate.check(policy, Timestamp::now()).is_err())
    }

    fn recheck(&self, caller: &Caller, peer: &Peer) -> Result<(), Refusal> {
        self.snapshot.load().recheck(caller, peer, Now::read()).map(drop)
    }

    /// Ends every open stream, and returns when their carriers have let go.
    pub async fn end_streams(&self) {
        self.streams
            .end_all(&Refusal::new(Reason::ShuttingDown, "the proxy is shutting down; connect again"))
            .await;
    }

    pub fn replace(&self, snapshot: Snapshot) {
        self.snapshot.store(Arc::new(snapshot));
        self.changes.send_replace(());
    }
}
