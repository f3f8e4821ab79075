//! Ending open streams when their caller loses access.
//!
//! No stream polls. One task judges them all again whenever the cache or the settings change, and
//! when the nearest expiry comes. It asks the question that a new request would be asked, so every
//! kind of revocation is covered by the one rule.

use std::{
    collections::HashMap,
    future::poll_fn,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tracing::info;

use super::{Peer, Proxy, Snapshot, kind::Kind};
use crate::{
    authn::Caller,
    clock::Now,
    metrics::{Counted, METRICS},
    status::{Reason, Refusal},
    throttle::LogThrottle,
};

/// Expiry is in wall time, which can jump while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// A pass rests for this many times its own length, so a storm of changes cannot keep a core busy.
const REST_FACTOR: u32 = 4;

static ENDINGS: LogThrottle = LogThrottle::per_second(5);

#[derive(Default)]
pub(super) struct Streams {
    registry: Mutex<Registry>,
    /// Leaves out large replies, which `limits.maxStreams` does not govern.
    long_lived: AtomicUsize,
    nearer_expiry: Notify,
}

#[derive(Default)]
struct Registry {
    open: HashMap<u64, Arc<Stream>, foldhash::fast::RandomState>,
    last_id: u64,
    /// `None` during a pass.
    next_pass: Option<Instant>,
}

struct Stream {
    caller: Caller,
    peer: Arc<Peer>,
    ended: OnceLock<Refusal>,
    waker: AtomicWaker,
}

impl Streams {
    pub(super) fn check_room(&self, limit: usize) -> Result<(), Refusal> {
        if self.long_lived.load(Relaxed) < limit {
            return Ok(());
        }
        let message =
            format!("too many open watches, logs and tunnels: the limit is {limit} (limits.maxStreams)");
        Err(Refusal::new(Reason::Overloaded, message))
    }

    pub(super) async fn end_all(&self, refusal: &Refusal) {
        while !self.registry.lock().open.is_empty() {
            self.registry.lock().open.values().for_each(|stream| stream.end(refusal.clone()));
            sleep(Duration::from_millis(50)).await;
        }
    }
}

pub(super) async fn enforce(proxy: Arc<Proxy>) {
    let (streams, mut changes) = (&proxy.streams, proxy.changes.subscribe());
    loop {
        let open: Vec<_> = {
            let mut registry = streams.registry.lock();
            registry.next_pass = None;
            registry.open.values().cloned().collect()
        };
        let (snapshot, now) = (proxy.snapshot(), Now::read());
        let nearest =
            open.into_iter().map(|stream| stream.judge(&snapshot, now)).fold(LONGEST_SLEEP, Duration::min);
        drop(snapshot);
        let next_pass = now.steady + nearest;
        streams.registry.lock().next_pass = Some(next_pass);
        let rest = now.steady.elapsed() * REST_FACTOR;
        if rest > Duration::from_millis(1) {
            sleep(rest.min(Duration::from_millis(200))).await;
        }
        tokio::select! {
            _ = changes.changed() => {}
            () = streams.nearer_expiry.notified() => {}
            () = tokio::time::sleep_until(next_pass.into()) => {}
        }
    }
}

impl Stream {
    /// Ends the stream, or says how long it needs no other look.
    fn judge(&self, snapshot: &Snapshot, now: Now) -> Duration {
        let verdict = snapshot.recheck(&self.caller, &self.peer, now);
        verdict.map_err(|refusal| self.end(refusal)).unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)
    }

    fn end(&self, refusal: Refusal) {
        let (reason, cause) = (refusal.reason.label(), refusal.message.clone());
        if self.ended.set(refusal).is_ok() {
            self.waker.wake();
            METRICS.streams_ended.get_or_create(&[("reason", reason)]).inc();
            if let Some(suppressed) = ENDINGS.admit() {
                let user = self.caller.identity().map(|identity| identity.user().as_str());
                info!(reason, user, source = %self.peer.address, cause = &*cause, suppressed, "ended a stream");
            }
        }
    }
}

/// A stream's right to go on. Whoever carries the stream must stop when this ends.
pub(super) struct Lease {
    id: u64,
    kind: Kind,
    stream: Arc<Stream>,
    proxy: Arc<Proxy>,
    _counted: Counted,
}

impl Lease {
    pub(super) fn new(proxy: &Arc<Proxy>, caller: Caller, peer: &Arc<Peer>, kind: Kind) -> Self {
        let streams = &proxy.streams;
        let stream = Arc::new(Stream {
            caller,
            peer: peer.clone(),
            ended: OnceLock::new(),
            waker: AtomicWaker::new(),
        });
        let (id, next_pass) = {
            let registry = &mut *streams.registry.lock();
            registry.last_id += 1;
            registry.open.insert(registry.last_id, stream.clone());
            (registry.last_id, registry.next_pass)
        };
        streams.long_lived.fetch_add(kind.is_stream().into(), Relaxed);
        // Judged after registering: a change since the caller was let in is seen either here or by a pass.
        let now = Now::read();
        let valid_for = stream.judge(&proxy.snapshot(), now);
        if valid_for < LONGEST_SLEEP && next_pass.is_none_or(|next| now.steady + valid_for < next) {
            streams.nearer_expiry.notify_one();
        }
        let counted = Counted::new(&METRICS.open_streams, "kind", kind.label());
        Self { id, kind, stream, proxy: proxy.clone(), _counted: counted }
    }

    pub(super) fn poll_ended(&self, cx: &Context<'_>) -> Poll<Refusal> {
        self.stream.waker.register(cx.waker());
        self.stream.ended.get().cloned().map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) async fn ended(&self) -> Refusal {
        poll_fn(|cx| self.poll_ended(cx)).await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let streams = &self.proxy.streams;
        streams.registry.lock().open.remove(&self.id);
        streams.long_lived.fetch_sub(self.kind.is_stream().into(), Relaxed);
    }
}
