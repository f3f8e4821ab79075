//! Ending open streams when their caller loses access.
//!
//! Streams do not poll. One task checks all of them whenever a cache or the settings change, and when the
//! earliest expiry arrives. The check is the same as for a new request, so it covers every kind of
//! revocation.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::open::{OpenStream, StreamPermit};
use crate::{
    authn::Caller,
    budget::{Budget, StreamKey},
    proxy::snapshot::Snapshot,
    refusal::Refusal,
    request::{Peer, RequestKind},
    telemetry::Metrics,
    util::clock::Now,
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
            let (slot, other) = self.budget.take_stream(caller.holder(), key)?;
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
        let valid_for = self.judge(stream.clone(), now);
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
                .map(|stream| self.judge(stream, now))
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
    fn judge(self: &Arc<Self>, stream: Arc<OpenStream>, now: Now) -> Duration {
        let snapshot = self.snapshot.load_full();
        let judged = stream.clone();
        let mut verdict = Box::pin(async move { judged.judge(&snapshot, now).await });
        if let Some(valid_for) = verdict.as_mut().now_or_never() {
            return valid_for;
        }
        if !stream.is_being_judged.swap(true, Relaxed) {
            let streams = self.clone();
            tokio::spawn(async move {
                verdict.await;
                stream.is_being_judged.store(false, Relaxed);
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
