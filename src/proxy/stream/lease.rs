//! One open stream's right to go on.
//!
//! The lease owns all that the stream holds. So ending it frees the apiserver's connection and
//! writes the audit record at once, even if the reader has stalled and nothing polls the stream.

use std::{
    any::Any,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tracing::info;

use super::registry::StreamPermit;
use crate::{
    audit::AuditTrail,
    authn::Caller,
    proxy::{Proxy, Snapshot, response_body::Reply},
    refusal::{Reason, Refusal},
    request::{Peer, RequestKind},
    telemetry::{LogThrottle, METRICS},
    util::clock::Now,
};

static ENDINGS: LogThrottle = LogThrottle::per_second(5);

pub struct Stream {
    caller: Caller,
    peer: Arc<Peer>,
    kind: RequestKind,
    opened: Instant,
    /// Or why the stream was ended.
    held: Mutex<Result<Held, Refusal>>,
    waker: AtomicWaker,
}

pub struct Held {
    pub reply: Reply,
    pub guard: Option<Box<dyn Any + Send>>,
    _place: StreamPermit,
}

impl Stream {
    /// Ends the stream, or says how long it needs no other look.
    pub fn judge(&self, snapshot: &Snapshot, now: Now) -> Duration {
        let verdict = snapshot.recheck(&self.caller, &self.peer, now);
        let verdict = verdict.and_then(|valid_for| Ok(valid_for.min(self.time_left(snapshot, now)?)));
        verdict.map_err(|refusal| self.end(refusal)).unwrap_or(Duration::MAX)
    }

    fn time_left(&self, snapshot: &Snapshot, now: Now) -> Result<Duration, Refusal> {
        match self.kind {
            // The apiserver would not wait for a slower reader either.
            RequestKind::Plain => {
                let left =
                    (self.opened + snapshot.limits.response_timeout).checked_duration_since(now.steady);
                left.ok_or_else(|| {
                    Refusal::new(Reason::SlowReply, "the reply outlasted limits.responseTimeout")
                })
            }
            // A dead watch looks like a quiet one. When our own turns out dead, the callers' may be too.
            RequestKind::Watch if snapshot.authenticator()?.tokens.cache.went_silent_since(self.opened) => {
                Err(Refusal::new(Reason::UpstreamUnreachable, "the apiserver went silent; watch again"))
            }
            _ => Ok(Duration::MAX),
        }
    }

    pub fn end(&self, refusal: Refusal) {
        let mut state = self.held.lock();
        let Ok(held) = &*state else { return };
        held.reply.trail.iter().for_each(|trail| trail.refused(&refusal));
        let (reason, cause) = (refusal.reason.label(), refusal.message.clone());
        *state = Err(refusal);
        drop(state);
        self.waker.wake();
        METRICS.streams_ended.get_or_create(&[("reason", reason)]).inc();
        if let Some(suppressed) = ENDINGS.admit() {
            let user = self.caller.identity().map(|identity| identity.user().as_str());
            info!(reason, user, source = %self.peer.address, cause = &*cause, suppressed, "ended a stream");
        }
    }
}

/// Whoever carries the stream must stop when this ends.
pub struct Lease {
    id: u64,
    stream: Arc<Stream>,
    proxy: Arc<Proxy>,
}

impl Lease {
    pub fn new(proxy: &Arc<Proxy>, caller: Caller, peer: &Arc<Peer>, kind: RequestKind) -> Self {
        let held =
            Mutex::new(Ok(Held { reply: Reply::default(), guard: None, _place: proxy.streams.place(kind) }));
        let (peer, opened) = (peer.clone(), Instant::now());
        let stream = Arc::new(Stream { caller, peer, kind, opened, held, waker: AtomicWaker::new() });
        Self { id: proxy.streams.register(&stream, proxy), stream, proxy: proxy.clone() }
    }

    /// Fails once the lease has ended.
    pub fn with<T>(&self, work: impl FnOnce(&mut Held) -> T) -> Result<T, Refusal> {
        self.stream.held.lock().as_mut().map(work).map_err(|refusal| refusal.clone())
    }

    pub fn record_in(&self, trail: AuditTrail) {
        if let Err(refusal) = self.with(|held| held.reply.trail = Some(trail.clone())) {
            trail.refused(&refusal);
        }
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
        self.proxy.streams.deregister(self.id);
    }
}
