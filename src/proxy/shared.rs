//! What all worker threads share.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use tokio::sync::watch;

use super::{snapshot::Snapshot, stream::Streams};
use crate::{
    authn::Caller,
    budget::{Budget, Capacity},
    config::Requirement,
    k8s::Reviewer,
    refusal::{Reason, Refusal},
    request::Peer,
    sessions::OpenSessions,
    telemetry::{Health, Metrics},
    upstream::Forwarder,
    util::clock::Now,
};

/// The running proxy. It can forward for a caller and ask what they may do; it cannot act as itself.
pub struct Proxy {
    pub metrics: Arc<Metrics>,
    pub budget: Arc<Budget>,
    pub sessions: Arc<OpenSessions>,
    pub(super) streams: Arc<Streams>,
    pub(super) reviewer: Reviewer,
    /// Each worker makes its own from this.
    pub(super) forwarder: Forwarder,
    snapshot: Arc<ArcSwap<Snapshot>>,
    changes: watch::Sender<()>,
    /// What says whether the process is ready. It is set once all that it reports on has started.
    health: OnceLock<Box<dyn Health>>,
}

impl Proxy {
    /// Starts the task that judges the open streams again on every signal on `changes`.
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
            streams,
            reviewer,
            forwarder,
            snapshot,
            changes,
            health: OnceLock::new(),
        })
    }

    /// Checks that a caller who was let in still would be.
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

    /// Whether the connection's handshake no longer suits the rules for client certificates, so
    /// that its client should be sent to make another.
    pub fn wants_new_handshake(&self, peer: &Peer) -> bool {
        let policy = &self.snapshot.load().tls.clients;
        policy.requirement != Requirement::None
            && (peer.certificate.predates(policy) || peer.certificate.has_lapsed(policy, Timestamp::now()))
    }

    /// Ends every open stream, and returns when their carriers have let go.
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
