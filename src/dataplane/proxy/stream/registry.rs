//! Ending open streams when their caller loses access.
//!
//! Streams do not poll. One task checks all of them whenever a cache or the settings change, and when the
//! earliest expiry arrives. The check is the same as for a new request, so it covers every kind of
//! revocation.
//!
//! The lease owns all of the stream's resources. Ending the lease therefore frees the connection to the
//! apiserver and writes the audit record immediately, even if the reader has stalled and nothing polls the
//! stream.

use std::{
    collections::HashMap,
    future::poll_fn,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::open::{Held, OpenStream, StreamPermit};
use crate::{
    common::{refusal::Refusal, telemetry::Metrics, util::clock::Now},
    dataplane::{audit::RequestAudit, authn::Caller, proxy::snapshot::Snapshot},
    net::{
        budget::{Budget, StreamKey},
        request::{Peer, RequestKind},
    },
};

/// The longest time between passes. Expiry times are in wall-clock time, which can jump during a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// After a pass, the task sleeps for this many times the pass's duration, so that frequent changes cannot
/// keep a core busy.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_millis(200);

pub struct Streams {
    snapshot: Arc<ArcSwap<Snapshot>>,
    metrics: Arc<Metrics>,
    registry: Mutex<OpenStreams>,
    budget: Arc<Budget>,
    /// A request for a pass earlier than the planned one.
    early_pass: Notify,
}

#[derive(Default)]
struct OpenStreams {
    open: HashMap<u64, Arc<OpenStream>, foldhash::fast::RandomState>,
    last_id: u64,
    /// The time of the next planned pass, or `None` during a pass.
    next_pass: Option<Instant>,
}

impl Streams {
    pub fn new(snapshot: Arc<ArcSwap<Snapshot>>, budget: Arc<Budget>, metrics: Arc<Metrics>) -> Self {
        Self { snapshot, metrics, registry: Mutex::default(), budget, early_pass: Notify::new() }
    }

    pub fn register(
        self: &Arc<Self>,
        caller: Caller,
        peer: Arc<Peer>,
        kind: RequestKind,
        outlives_jwt: bool,
    ) -> Result<(u64, Arc<OpenStream>), Refusal> {
        let mut registry = self.registry.lock();
        registry.last_id += 1;
        let id = registry.last_id;
        let mut permit = StreamPermit { slot: None, _counted: self.metrics.open_streams.open(kind.label()) };
        let mut displaced = None;
        if kind.is_stream() {
            let key = StreamKey { is_resumable: kind == RequestKind::Watch, id };
            let (slot, other) = self.budget.take_stream(caller.owner(), key)?;
            permit.slot = Some(slot);
            displaced = other.and_then(|other| Some((registry.open.get(&other.id)?.clone(), other.why)));
        }
        let stream =
            Arc::new(OpenStream::new(caller, peer, kind, outlives_jwt, permit, self.metrics.clone()));
        let next_pass = registry.next_pass;
        registry.open.insert(id, stream.clone());
        drop(registry);
        if let Some((other, why)) = displaced {
            other.end(why);
        }

        // The check follows the registration, so a change since authentication is seen either here or by a
        // pass.
        let now = Now::read();
        let valid_for = self.validate(stream.clone(), now);
        if valid_for < LONGEST_SLEEP && next_pass.is_none_or(|next| now.steady + valid_for < next) {
            self.early_pass.notify_one();
        }
        Ok((id, stream))
    }

    /// Checks every stream whenever `changes` is signalled, and when the earliest expiry arrives.
    pub async fn enforce(self: Arc<Self>, mut changes: watch::Receiver<()>) {
        loop {
            self.registry.lock().next_pass = None;
            let now = Now::read();
            let nearest = self
                .open()
                .into_iter()
                .map(|stream| self.validate(stream, now))
                .fold(LONGEST_SLEEP, Duration::min);
            let next_pass = now.steady + nearest;
            self.registry.lock().next_pass = Some(next_pass);

            let rest = now.steady.elapsed() * REST_FACTOR;
            if rest > Duration::from_millis(1) {
                sleep(rest.min(LONGEST_REST)).await;
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = self.early_pass.notified() => {}
                () = tokio::time::sleep_until(next_pass) => {}
            }
        }
    }

    /// Checks one stream, and returns the time until its next check is needed.
    ///
    /// A JWT under new rules has to wait for CEL. That check continues in its own task, so that it delays no
    /// other stream's revocation, and requests a pass when it has finished.
    fn validate(self: &Arc<Self>, stream: Arc<OpenStream>, now: Now) -> Duration {
        let snapshot = self.snapshot.load_full();
        let validated = stream.clone();
        let mut result = Box::pin(async move { validated.validate(&snapshot, now).await });
        if let Some(valid_for) = result.as_mut().now_or_never() {
            return valid_for;
        }
        if !stream.is_being_validated.swap(true, Relaxed) {
            let streams = self.clone();
            tokio::spawn(async move {
                result.await;
                stream.is_being_validated.store(false, Relaxed);
                streams.early_pass.notify_one();
            });
        }
        Duration::MAX
    }

    pub fn deregister(&self, id: u64) {
        // The stream is bound to a name so that it is dropped after the lock is released.
        let _stream = self.registry.lock().open.remove(&id);
    }

    fn open(&self) -> Vec<Arc<OpenStream>> {
        self.registry.lock().open.values().cloned().collect()
    }

    pub async fn end_all(&self, refusal: &Refusal) {
        while !self.open().is_empty() {
            for stream in self.open() {
                stream.end(refusal.clone());
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}

/// A permission to serve a stream. The stream must stop when its lease ends.
pub struct Lease {
    id: u64,
    stream: Arc<OpenStream>,
    streams: Arc<Streams>,
}

impl Lease {
    /// Takes a lease. Only a watch, log, tunnel or proxied request can be refused a lease, by
    /// `limits.maxStreams`.
    pub fn new(
        streams: &Arc<Streams>,
        caller: Caller,
        peer: &Arc<Peer>,
        kind: RequestKind,
        outlives_jwt: bool,
    ) -> Result<Self, Refusal> {
        let (id, stream) = streams.register(caller, peer.clone(), kind, outlives_jwt)?;
        Ok(Self { id, stream, streams: streams.clone() })
    }

    /// Runs `work` on the stream's resources. Fails if the lease has ended.
    pub fn with<T>(&self, work: impl FnOnce(&mut Held) -> T) -> Result<T, Refusal> {
        self.stream.held.lock().as_mut().map(work).map_err(|refusal| refusal.clone())
    }

    pub fn record_in(&self, audit: RequestAudit) {
        if let Err(refusal) = self.with(|held| held.reply.audit = Some(audit.clone())) {
            audit.refused(&refusal);
        }
    }

    /// Ends the lease with `refusal`.
    pub fn end(&self, refusal: Refusal) {
        self.stream.end(refusal);
    }

    pub fn wake_on_end(&self, cx: &Context<'_>) {
        self.stream.waker.register(cx.waker());
    }

    pub async fn ended(&self) -> Refusal {
        poll_fn(|cx| {
            self.wake_on_end(cx);
            self.with(|_| Poll::Pending).unwrap_or_else(Poll::Ready)
        })
        .await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.streams.deregister(self.id);
    }
}
