//! The state of one open stream, and the check of whether it may continue.

use std::{
    any::Any,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::info;

use super::reply::Reply;
use crate::{
    common::{
        refusal::{Reason, Refusal},
        telemetry::{Counted, LogThrottle, Metrics},
        util::clock::Now,
    },
    dataplane::{authn::Caller, proxy::snapshot::Snapshot},
    net::{
        budget::{Charge, StreamSlot},
        request::{Peer, RequestKind},
    },
};

static ENDINGS: LogThrottle = LogThrottle::per_second(5);

pub struct OpenStream {
    caller: Caller,
    peer: Arc<Peer>,
    kind: RequestKind,
    outlives_jwt: bool,
    opened: Instant,
    /// The stream's resources, or the reason why the stream was ended.
    pub held: Mutex<Result<Held, Refusal>>,
    pub waker: AtomicWaker,
    /// Whether a task is waiting for the result of a check on this stream.
    pub is_being_validated: AtomicBool,
    metrics: Arc<Metrics>,
    /// The charge for the caller's `--as` target, which the stream keeps after the request has been sent.
    _charge: Option<Charge>,
}

pub struct Held {
    pub reply: Reply,
    pub guard: Option<Box<dyn Any + Send>>,
    _permit: StreamPermit,
}

impl OpenStream {
    pub fn new(
        caller: Caller,
        peer: Arc<Peer>,
        kind: RequestKind,
        outlives_jwt: bool,
        permit: StreamPermit,
        metrics: Arc<Metrics>,
    ) -> Self {
        let held = Held { reply: Reply::default(), guard: None, _permit: permit };
        let acting_as = caller.acting_as().map(|target| peer.account.charge(target.footprint()));
        Self {
            _charge: acting_as,
            caller,
            peer,
            kind,
            outlives_jwt,
            opened: Instant::now(),
            held: Mutex::new(Ok(held)),
            waker: AtomicWaker::new(),
            is_being_validated: AtomicBool::new(false),
            metrics,
        }
    }

    /// Ends the stream if its caller has lost access, and otherwise returns the time until the next check is
    /// needed.
    pub async fn validate(&self, snapshot: &Snapshot, now: Now) -> Duration {
        let jwt_grace = if self.outlives_jwt { snapshot.limits.jwt_grace_period } else { Duration::ZERO };
        let result = snapshot.recheck(&self.caller, &self.peer, jwt_grace, now).await;
        let result = result.and_then(|valid_for| Ok(valid_for.min(self.time_left(snapshot, now)?)));
        result.map_err(|refusal| self.end(refusal.with_note(&snapshot.refusal_note))).unwrap_or(Duration::MAX)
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
            // A dead watch looks like an idle one. When the proxy's own watch times out, the callers' watches
            // may be dead too.
            RequestKind::Watch
                if snapshot.authenticator()?.tokens.cache.watches.went_silent_since(self.opened) =>
            {
                Err(Refusal::new(Reason::UpstreamUnreachable, "the apiserver went silent; watch again"))
            }
            _ => Ok(Duration::MAX),
        }
    }

    pub fn end(&self, refusal: Refusal) {
        let mut state = self.held.lock();
        let Ok(held) = &*state else { return };
        if let Some(audit) = &held.reply.audit {
            audit.refused(&refusal);
        }
        let reason = refusal.reason.label();
        let cause = refusal.message.clone();
        *state = Err(refusal);
        drop(state);
        self.waker.wake();
        self.metrics.streams_ended.inc([reason]);
        if let Some(suppressed) = ENDINGS.admit() {
            let user = self.caller.claims().user().as_str();
            info!(reason, user, source = %self.peer.address, cause = &*cause, suppressed, "ended a stream");
        }
    }
}

/// A guard that counts a stream for `limits.maxStreams` and for the metrics.
pub struct StreamPermit {
    /// The stream's slot, or `None` for a large response, to which `limits.maxStreams` does not apply.
    pub slot: Option<StreamSlot>,
    pub _counted: Counted,
}
