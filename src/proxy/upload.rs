//! Passing a request's body on only while its caller has access.
//!
//! Otherwise a write could be opened, held back, and finished after its token was revoked.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::try_unfold;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::timeout;
use tower::BoxError;

use super::{exchange::Exchange, request_body::RequestBody, shared::Proxy};
use crate::{
    audit::AuditTrail, authn::Caller, budget::costs, refusal::Refusal, request::Peer, upstream::OutboundBody,
};

/// A body up to this size is held whole, so that it can be sent again after a GOAWAY.
const HELD_BYTES: u64 = 64 << 10;

pub(super) async fn outbound_body(exchange: &mut Exchange, caller: &Caller) -> Result<OutboundBody, Refusal> {
    let length = exchange.body.length();
    if length == Some(0) {
        return Ok(OutboundBody::default());
    }
    let held_length = length.filter(|&length| length <= HELD_BYTES).map(|length| length as usize);
    let upload = Upload {
        body: std::mem::take(&mut exchange.body),
        caller: caller.clone(),
        peer: exchange.peer.clone(),
        proxy: exchange.worker.proxy.clone(),
        trail: exchange.trail.clone(),
    };
    let Some(length) = held_length else {
        // It can go on after the response has begun, so it has a charge of its own.
        let charge = exchange.peer.account.charge(costs::STREAMED_UPLOAD);
        let frames = try_unfold((upload, charge), async |(mut upload, charge)| {
            Ok::<_, BoxError>(upload.next().await?.map(|data| (Frame::data(data), (upload, charge))))
        });
        return Ok(OutboundBody::Streamed(Some(StreamBody::new(frames).boxed_unsync())));
    };
    exchange.charge.grow(length);
    let whole = Box::pin(timeout(exchange.snapshot.limits.response_timeout, upload.whole(length))).await;
    whole.map_err(|_| Refusal::cut_short())?.map(OutboundBody::Whole)
}

struct Upload {
    body: RequestBody,
    caller: Caller,
    peer: Arc<Peer>,
    proxy: Arc<Proxy>,
    trail: Option<AuditTrail>,
}

impl Upload {
    /// The next piece or the end, either only once the caller has been judged again.
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let data = self.body.next().await.map_err(|_| Refusal::cut_short())?;
        self.proxy.recheck(&self.caller, &self.peer).await?;
        if let (Some(trail), Some(data)) = (&self.trail, &data) {
            trail.request_data(data);
        }
        Ok(data)
    }

    async fn whole(mut self, length: usize) -> Result<Bytes, Refusal> {
        // Copied piece by piece: each would otherwise keep its whole read buffer alive.
        let mut whole = Vec::with_capacity(length);
        while let Some(data) = self.next().await? {
            whole.extend_from_slice(&data);
        }
        Ok(whole.into())
    }
}
