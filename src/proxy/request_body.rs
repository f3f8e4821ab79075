//! The body of a caller's request.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::time::timeout;
use tower::BoxError;

use super::{Proxy, pipeline::Exchange};
use crate::{
    audit::AuditTrail,
    authn::Caller,
    refusal::{Reason, Refusal},
    request::Peer,
    upstream::OutboundBody,
};

/// A body up to this size is held whole, so that it can be sent again after a GOAWAY.
const HELD_BYTES: u64 = 64 << 10;
/// Above the apiserver's own limit of 3 MiB.
const DISCARD_BYTES: usize = 4 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(5);

/// What has yet to be read.
#[derive(Default)]
pub(super) struct RequestBody(Option<Incoming>);

impl RequestBody {
    pub(super) fn new(body: Incoming) -> Self {
        Self(Some(body).filter(|body| !body.is_end_stream()))
    }
}

impl Drop for RequestBody {
    /// Leaving data unread resets the connection or the stream, and the client might never see why it was refused.
    fn drop(&mut self) {
        if let Some(body) = self.0.take().filter(|body| !body.is_end_stream()) {
            let mut body = Limited::new(body, DISCARD_BYTES);
            tokio::spawn(timeout(DISCARD_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

pub(super) async fn payload(exchange: &mut Exchange, caller: &Caller) -> Result<OutboundBody, Refusal> {
    if exchange.body.0.is_none() {
        return Ok(OutboundBody::default());
    }
    let upload = Upload {
        body: std::mem::take(&mut exchange.body),
        caller: caller.clone(),
        peer: exchange.peer.clone(),
        proxy: exchange.worker.proxy.clone(),
        trail: exchange.trail.clone(),
    };
    if upload.size_hint().exact().is_none_or(|length| length > HELD_BYTES) {
        return Ok(OutboundBody::Streamed(Some(upload.boxed_unsync())));
    }
    let cut_short = || Refusal::new(Reason::BadRequest, "the request's body did not arrive whole");
    match Box::pin(timeout(exchange.snapshot.limits.response_timeout, upload.collect())).await {
        Ok(Ok(whole)) => Ok(OutboundBody::Whole(whole.to_bytes())),
        Ok(Err(error)) => Err(error.downcast().map_or_else(|_| cut_short(), |refusal| *refusal)),
        Err(_) => Err(cut_short()),
    }
}

/// Lets each piece, and the end, through only while the caller still has access. Otherwise a write
/// could be opened, held back, and finished after its token was revoked.
struct Upload {
    body: RequestBody,
    caller: Caller,
    peer: Arc<Peer>,
    proxy: Arc<Proxy>,
    trail: Option<AuditTrail>,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(body) = &mut self.body.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx)).transpose()?;
        self.proxy.recheck(&self.caller, &self.peer)?;
        match frame.as_ref().and_then(Frame::data_ref) {
            Some(data) => self.trail.iter().for_each(|trail| trail.request_data(data)),
            None => self.body.0 = None,
        }
        Poll::Ready(frame.map(Ok))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.0.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}
