//! The state that all worker threads share.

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

/// The running proxy. It can forward a caller's request and create access reviews, but it cannot send other
/// requests as itself.
pub struct Proxy {
    pub metrics: Arc<Metrics>,
    pub budget: Arc<Budget>,
    pub sessions: Arc<OpenSessions>,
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
