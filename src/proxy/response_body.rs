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

use super::stream::Lease;
use crate::{
    audit::AuditTrail,
    refusal::{Reason, Refusal},
    upstream::ReplyBody,
};

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// The apiserver's reply, and the record that is written when it is dropped.
#[derive(Default)]
pub struct Reply {
    pub body: ReplyBody,
    pub trail: Option<AuditTrail>,
}

impl Reply {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(trail) = &self.trail {
            data(&frame).into_iter().for_each(|data| trail.response_data(data));
        }
        Poll::Ready(frame)
    }
}

fn data(frame: &Option<Result<Frame<Bytes>, BoxError>>) -> Option<&Bytes> {
    frame.as_ref()?.as_ref().ok()?.data_ref()
}

pub struct ResponseBody(State);

enum State {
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
        Self(State::Small(Reply { body, trail: None }))
    }

    /// Ends when `lease` does.
    pub(super) fn leased(body: ReplyBody, lease: Lease, is_json_watch: bool) -> Self {
        let _ = lease.with(|held| held.reply.body = body);
        Self(State::Leased { lease, between_events: is_json_watch.then_some(true) })
    }

    pub fn record_in(&mut self, trail: AuditTrail) {
        match &mut self.0 {
            State::Small(reply) => reply.trail = Some(trail),
            State::Leased { lease, .. } => lease.record_in(trail),
        }
    }

    /// Keeps `guard` for as long as this is a stream that may go on.
    pub fn keep_while_streaming(&self, guard: impl Any + Send) {
        if let State::Leased { lease, .. } = &self.0 {
            let _ = lease.with(|held| held.guard = Some(Box::new(guard)));
        }
    }
}

/// A watch is told why, in an event. Anything else is cut, so that it cannot pass for complete.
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

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let (lease, between_events) = match &mut self.0 {
            State::Small(reply) => return reply.poll_frame(cx),
            State::Leased { lease, between_events } => (lease, between_events),
        };
        lease.wake_on_end(cx);
        match lease.with(|held| held.reply.poll_frame(cx)) {
            Ok(polled) => {
                let frame = ready!(polled);
                if let Some((between, data)) = between_events.as_mut().zip(data(&frame)) {
                    *between = data.ends_with(b"\n");
                }
                Poll::Ready(frame)
            }
            Err(refusal) => {
                let frame = last_frame(refusal, *between_events == Some(true));
                self.0 = State::Small(Reply::default());
                Poll::Ready(frame)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            State::Small(reply) => reply.body.is_end_stream(),
            State::Leased { lease, .. } => {
                lease.with(|held| held.reply.body.is_end_stream()).unwrap_or(false)
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            State::Small(reply) => reply.body.size_hint(),
            State::Leased { .. } => SizeHint::default(),
        }
    }
}
