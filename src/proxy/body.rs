//! The bodies of a caller's request and of its response.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::Version;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::json;
use tokio::time::timeout;
use tower::BoxError;

use super::{audit::Trail, streams::Lease};
use crate::{
    status::{Reason, Refusal},
    upstream::{Payload, ReplyBody},
};

/// A request body up to this size is held whole, so that it can be sent again after a GOAWAY.
const HELD_BYTES: u64 = 64 << 10;
/// Above the apiserver's own limit of 3 MiB.
const DISCARD_BYTES: usize = 4 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(5);

pub(super) struct RequestBody {
    unread: Option<Incoming>,
    version: Version,
}

impl RequestBody {
    pub(super) fn new(body: Incoming, version: Version) -> Self {
        Self { unread: Some(body).filter(|body| !body.is_end_stream()), version }
    }

    pub(super) async fn take(
        &mut self,
        patience: Duration,
        trail: Option<&Trail>,
    ) -> Result<Payload, Refusal> {
        let Some(body) = self.unread.take() else { return Ok(Payload::default()) };
        let is_small = body.size_hint().exact().is_some_and(|length| length <= HELD_BYTES);
        let trail = trail.cloned();
        let body = body.inspect_frame(move |frame| {
            trail.iter().zip(frame.data_ref()).for_each(|(trail, data)| trail.request_data(data));
        });
        if !is_small {
            return Ok(Payload::Streamed(Some(body.map_err(BoxError::from).boxed_unsync())));
        }
        match Box::pin(timeout(patience, body.collect())).await {
            Ok(Ok(whole)) => Ok(Payload::Whole(whole.to_bytes())),
            _ => Err(Refusal::new(Reason::BadRequest, "the request's body did not arrive whole")),
        }
    }
}

impl Drop for RequestBody {
    /// Closing an HTTP/1 connection on unread data resets it, and the client would never see why it was refused.
    fn drop(&mut self) {
        if let Some(body) = self.unread.take().filter(|_| self.version < Version::HTTP_2) {
            let mut body = Limited::new(body, DISCARD_BYTES);
            tokio::spawn(timeout(DISCARD_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

pub struct ResponseBody {
    reply: ReplyBody,
    lease: Option<Lease>,
    /// `Some` for a JSON watch: whether what has been sent ends with a whole event.
    between_events: Option<bool>,
    trail: Option<Trail>,
}

impl ResponseBody {
    pub(super) fn new(reply: ReplyBody) -> Self {
        Self { reply, lease: None, between_events: None, trail: None }
    }

    /// Makes the body end when `lease` does.
    pub(super) fn under(self, lease: Lease, is_json_watch: bool) -> Self {
        Self { lease: Some(lease), between_events: is_json_watch.then_some(true), ..self }
    }

    pub(super) fn record_in(&mut self, trail: Trail) {
        self.trail = Some(trail);
    }

    /// A watch is told why, in an event. Anything else is cut, so that it cannot pass for complete.
    fn end(&mut self, refusal: Refusal) -> Option<Result<Frame<Bytes>, BoxError>> {
        self.trail.iter().for_each(|trail| trail.refused(&refusal));
        (self.reply, self.lease) = (Bytes::new().into(), None);
        if self.between_events != Some(true) {
            return Some(Err(refusal.into()));
        }
        // After a plain end, clients resume the watch on another replica; after an error, they list again.
        let event = json!({"type": "ERROR", "object": refusal.to_status()});
        (refusal.reason != Reason::ShuttingDown).then(|| Ok(Frame::data(format!("{event}\n").into())))
    }
}

impl From<Bytes> for ResponseBody {
    fn from(bytes: Bytes) -> Self {
        Self::new(bytes.into())
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(Poll::Ready(refusal)) = self.lease.as_ref().map(|lease| lease.poll_ended(cx)) {
            return Poll::Ready(self.end(refusal));
        }
        let frame = ready!(Pin::new(&mut self.reply).poll_frame(cx));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.between_events = self.between_events.map(|_| data.ends_with(b"\n"));
            self.trail.iter().for_each(|trail| trail.response_data(data));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.reply.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.reply.size_hint()
    }
}
