//! The lease that allows one open stream to continue.
//!
//! The lease owns all of the stream's resources. Ending the lease therefore frees the connection to the
//! apiserver and writes the audit record immediately, even if the reader has stalled and nothing polls the
//! stream.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use super::{
    open::{Held, OpenStream},
    registry::Streams,
};
use crate::{
    audit::AuditTrail,
    authn::Caller,
    refusal::Refusal,
    request::{Peer, RequestKind},
};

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

    pub fn record_in(&self, trail: AuditTrail) {
        if let Err(refusal) = self.with(|held| held.reply.trail = Some(trail.clone())) {
            trail.refused(&refusal);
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
