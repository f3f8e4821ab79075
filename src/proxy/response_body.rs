//! The body of a response to a caller.

use std::{
    any::Any,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use serde_json::json;
use tower::BoxError;

use super::{
    chunk::Chunk,
    stream::{Lease, Reply, data_of},
};
use crate::{
    audit::AuditTrail,
    budget::Account,
    refusal::{Reason, Refusal},
    request::Peer,
    upstream::{PolledFrame, ReplyBody},
};

pub struct ResponseBody {
    delivery: Delivery,
    account: Account,
}

enum Delivery {
    /// Handed over in one go, so there is nothing left to revoke.
    Small(Reply),
    Leased {
        lease: Lease,
        /// `Some` for a JSON watch: whether what has been sent ends with a whole event.
        between_events: Option<bool>,
    },
}

impl ResponseBody {
    pub(super) fn small(body: ReplyBody, peer: &Peer) -> Self {
        Self { delivery: Delivery::Small(Reply::new(body, &peer.account)), account: peer.account.clone() }
    }

    /// A body that ends when `lease` does.
    pub(super) fn leased(reply: Reply, peer: &Peer, lease: Lease, is_json_watch: bool) -> Self {
        let _ = lease.with(|held| held.reply = reply);
        let delivery = Delivery::Leased { lease, between_events: is_json_watch.then_some(true) };
        Self { delivery, account: peer.account.clone() }
    }

    pub fn record_in(&mut self, trail: AuditTrail) {
        match &mut self.delivery {
            Delivery::Small(reply) => reply.trail = Some(trail),
            Delivery::Leased { lease, .. } => lease.record_in(trail),
        }
    }

    /// Keeps `guard` for as long as this is a stream that may go on.
    pub fn keep_while_streaming(&self, guard: impl Any + Send) {
        if let Delivery::Leased { lease, .. } = &self.delivery {
            let _ = lease.with(|held| held.guard = Some(Box::new(guard)));
        }
    }
}

/// How an ended stream finishes. A watch is told why, in an event. Anything else is cut, so that it cannot pass for complete.
fn last_frame(refusal: Refusal, takes_an_event: bool) -> Option<Result<Frame<Bytes>, BoxError>> {
    match refusal.reason {
        _ if !takes_an_event => Some(Err(refusal.into())),
        // After a plain end, clients resume the watch where it was; after an error, they list again.
        Reason::ShuttingDown | Reason::UpstreamUnreachable => None,
        _ => Some(Ok(Frame::data(
            format!("{}\n", json!({"type": "ERROR", "object": refusal.to_status()})).into(),
        ))),
    }
}

impl Delivery {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        let (lease, between_events) = match self {
            Delivery::Small(reply) => return reply.poll_frame(cx),
            Delivery::Leased { lease, between_events } => (lease, between_events),
        };
        lease.wake_on_end(cx);
        match lease.with(|held| held.reply.poll_frame(cx)) {
            Ok(polled) => {
                let frame = ready!(polled);
                if let Some((between, data)) = between_events.as_mut().zip(data_of(&frame)) {
                    *between = data.ends_with(b"\n");
                }
                Poll::Ready(frame)
            }
            Err(refusal) => {
                let frame = last_frame(refusal, *between_events == Some(true));
                *self = Delivery::Small(Reply::default());
                Poll::Ready(frame)
            }
        }
    }
}

impl Body for ResponseBody {
    type Data = Chunk;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        self.delivery.poll_frame(cx).map_ok(|frame| frame.map_data(|data| Chunk::new(data, &self.account)))
    }

    fn is_end_stream(&self) -> bool {
        match &self.delivery {
            Delivery::Small(reply) => reply.is_end_stream(),
            Delivery::Leased { lease, .. } => lease.with(|held| held.reply.is_end_stream()).unwrap_or(false),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.delivery {
            Delivery::Small(reply) => reply.size_hint(),
            Delivery::Leased { .. } => SizeHint::default(),
        }
    }
}
