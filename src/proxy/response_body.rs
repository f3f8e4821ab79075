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

use super::stream::{Lease, Reply, data_of};
use crate::{
    audit::AuditTrail,
    refusal::{Reason, Refusal},
    upstream::{PolledFrame, ReplyBody},
};

pub struct ResponseBody(Delivery);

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
    pub(super) fn small(body: ReplyBody) -> Self {
        Self(Delivery::Small(Reply { body, trail: None }))
    }

    /// A body that ends when `lease` does.
    pub(super) fn leased(body: ReplyBody, lease: Lease, is_json_watch: bool) -> Self {
        let _ = lease.with(|held| held.reply.body = body);
        Self(Delivery::Leased { lease, between_events: is_json_watch.then_some(true) })
    }

    pub fn record_in(&mut self, trail: AuditTrail) {
        match &mut self.0 {
            Delivery::Small(reply) => reply.trail = Some(trail),
            Delivery::Leased { lease, .. } => lease.record_in(trail),
        }
    }

    /// Keeps `guard` for as long as this is a stream that may go on.
    pub fn keep_while_streaming(&self, guard: impl Any + Send) {
        if let Delivery::Leased { lease, .. } = &self.0 {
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

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let (lease, between_events) = match &mut self.0 {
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
                self.0 = Delivery::Small(Reply::default());
                Poll::Ready(frame)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Delivery::Small(reply) => reply.body.is_end_stream(),
            Delivery::Leased { lease, .. } => {
                lease.with(|held| held.reply.body.is_end_stream()).unwrap_or(false)
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Delivery::Small(reply) => reply.body.size_hint(),
            Delivery::Leased { .. } => SizeHint::default(),
        }
    }
}
