//! One open stream's right to go on.
//!
//! The lease owns all that the stream holds. So ending it frees the apiserver's connection and
//! writes the audit record at once, even if the reader has stalled and nothing polls the stream.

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

/// The right to carry a stream. Its holder must stop when this ends.
pub struct Lease {
    id: u64,
    stream: Arc<OpenStream>,
    streams: Arc<Streams>,
}

impl Lease {
    /// Takes a lease. Only a watch, log, tunnel or proxied request can be refused one, by `limits.maxStreams`.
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

    /// Works on what the stream holds. It fails once the lease has ended.
    pub fn with<T>(&self, work: impl FnOnce(&mut Held) -> T) -> Result<T, Refusal> {
        self.stream.held.lock().as_mut().map(work).map_err(|refusal| refusal.clone())
    }

    pub fn record_in(&self, trail: AuditTrail) {
        if let Err(refusal) = self.with(|held| held.reply.trail = Some(trail.clone())) {
            trail.refused(&refusal);
        }
    }

    /// Ends the lease for a cause that its holder has found.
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
