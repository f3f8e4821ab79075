//! The state that all worker threads share, and the state of one request as it passes through the stages.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use arc_swap::ArcSwap;
use http::{Request, request::Parts};
use hyper::body::Incoming;
use jiff::Timestamp;
use tokio::sync::watch;

use super::{
    impersonation_mode::CurrentImpersonation, request_body::RequestBody, snapshot::Snapshot, stream::Streams,
};
use crate::{
    apiserver::{client::Reviewer, upstream::Forwarder},
    common::{
        config::Requirement,
        refusal::{Reason, Refusal},
        telemetry::{Health, Metrics},
        util::clock::Now,
    },
    dataplane::{audit::RequestAudit, authn::Caller},
    net::{
        budget::{Budget, Capacity, Charge, costs},
        request::{Peer, RequestInfo, RequestKind},
    },
    resources::sessions::OpenSessions,
};

/// The running proxy. It can forward a caller's request and create access reviews, but it cannot send other
/// requests as itself.
pub struct Proxy {
    pub metrics: Arc<Metrics>,
    pub budget: Arc<Budget>,
    pub sessions: Arc<OpenSessions>,
    pub impersonation: Arc<CurrentImpersonation>,
    pub(super) streams: Arc<Streams>,
    pub(super) reviewer: Reviewer,
    /// The forwarder from which each worker creates its own.
    pub(super) forwarder: Forwarder,
    snapshot: Arc<ArcSwap<Snapshot>>,
    changes: watch::Sender<()>,
    /// The source of the process's readiness. It is set once everything that it reports on has started.
    health: OnceLock<Box<dyn Health>>,
}

impl Proxy {
    /// Creates the proxy, and starts the task that checks the open streams again on every signal on
    /// `changes`.
    pub fn start(
        snapshot: Snapshot,
        forwarder: Forwarder,
        reviewer: Reviewer,
        changes: watch::Sender<()>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let budget = Budget::new("proxy", Capacity::from(&snapshot.limits));
        let snapshot = Arc::new(ArcSwap::from_pointee(snapshot));
        let streams = Arc::new(Streams::new(snapshot.clone(), budget.clone(), metrics.clone()));
        tokio::spawn(streams.clone().enforce(changes.subscribe()));
        Arc::new(Self {
            metrics,
            budget,
            sessions: Arc::default(),
            impersonation: Arc::default(),
            streams,
            reviewer,
            forwarder,
            snapshot,
            changes,
            health: OnceLock::new(),
        })
    }

    /// Checks that a caller who was admitted earlier would still be admitted.
    pub(super) async fn recheck(&self, caller: &Caller, peer: &Peer) -> Result<(), Refusal> {
        self.snapshot().recheck(caller, peer, Duration::ZERO, Now::read()).await.map(drop)
    }

    pub fn report_readiness_of(&self, health: impl Health) {
        let _ = self.health.set(Box::new(health));
    }

    pub(super) fn is_ready(&self) -> bool {
        self.health.get().is_some_and(|health| health.problems().is_empty())
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    /// Returns whether the connection's handshake no longer meets the policy for client certificates, so that
    /// the client should reconnect.
    pub fn wants_new_handshake(&self, peer: &Peer) -> bool {
        let policy = &self.snapshot.load().tls.clients;
        policy.requirement != Requirement::None
            && (peer.certificate.predates(policy) || peer.certificate.has_lapsed(policy, Timestamp::now()))
    }

    /// Ends every open stream, and returns when all of them have been dropped.
    pub async fn end_streams(&self) {
        self.streams
            .end_all(&Refusal::new(Reason::ShuttingDown, "the proxy is shutting down; connect again"))
            .await;
    }

    pub fn replace(&self, snapshot: Snapshot) {
        self.budget.set_capacity(Capacity::from(&snapshot.limits));
        self.snapshot.store(Arc::new(snapshot));
        self.changes.send_replace(());
    }
}

/// The state that belongs to one worker thread.
pub struct Worker {
    pub proxy: Arc<Proxy>,
    pub(super) forwarder: Forwarder,
}

impl Worker {
    pub fn new(proxy: Arc<Proxy>) -> Self {
        Self { forwarder: proxy.forwarder.for_another_thread(), proxy }
    }
}

/// A request and everything that the stages need for it. It is boxed because every stage moves it.
pub(super) struct Exchange {
    pub head: Parts,
    pub body: RequestBody,
    pub kind: RequestKind,
    pub is_list: bool,
    pub is_for_a_container: bool,
    pub now: Now,
    pub peer: Arc<Peer>,
    pub worker: Arc<Worker>,
    pub snapshot: Arc<Snapshot>,
    pub audit: Option<RequestAudit>,
    pub charge: Charge,
}

impl Exchange {
    pub fn new(request: Request<Incoming>, worker: &Arc<Worker>, peer: &Arc<Peer>) -> Self {
        let (head, body) = request.into_parts();
        let now = Now::read();
        let snapshot = worker.proxy.snapshot();
        let info = RequestInfo::of(&head.method, &head.uri);
        let target_bytes = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        Self {
            charge: peer.account.charge(costs::REQUEST + costs::headers(&head.headers) + 2 * target_bytes),
            kind: RequestKind::of(&head, &info),
            is_list: info.verb == "list",
            is_for_a_container: info.is_for_a_container(),
            audit: snapshot.auditor.as_ref().map(|auditor| auditor.begin(&head, &info, peer, now)),
            body: RequestBody::new(body, peer),
            head,
            now,
            peer: peer.clone(),
            worker: worker.clone(),
            snapshot,
        }
    }
}
