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
    audit::AuditTrail,
    authn::Caller,
    refusal::{Reason, Refusal},
    request::Peer,
    upstream::OutboundBody,
};

/// A body up to this size is held whole, so that it can be sent again after a GOAWAY.
const HELD_BYTES: u64 = 64 << 10;

pub(super) async fn outbound_body(exchange: &mut Exchange, caller: &Caller) -> Result<OutboundBody, Refusal> {
    let length = exchange.body.length();
    if length == Some(0) {
        return Ok(OutboundBody::default());
    }
    let upload = Upload {
        body: std::mem::take(&mut exchange.body),
        caller: caller.clone(),
        peer: exchange.peer.clone(),
        proxy: exchange.worker.proxy.clone(),
        trail: exchange.trail.clone(),
    };
    if length.is_none_or(|length| length > HELD_BYTES) {
        let frames = try_unfold(upload, async |mut upload| {
            Ok::<_, BoxError>(upload.next().await?.map(|data| (Frame::data(data), upload)))
        });
        return Ok(OutboundBody::Streamed(Some(StreamBody::new(frames).boxed_unsync())));
    }
    let whole = Box::pin(timeout(exchange.snapshot.limits.response_timeout, upload.whole())).await;
    whole.map_err(|_| cut_short())?.map(OutboundBody::Whole)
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
        let data = self.body.next().await.map_err(|_| cut_short())?;
        self.proxy.recheck(&self.caller, &self.peer).await?;
        if let (Some(trail), Some(data)) = (&self.trail, &data) {
            trail.request_data(data);
        }
        Ok(data)
    }

    async fn whole(mut self) -> Result<Bytes, Refusal> {
        let mut whole = Vec::new();
        while let Some(data) = self.next().await? {
            whole.extend_from_slice(&data);
        }
        Ok(whole.into())
    }
}

fn cut_short() -> Refusal {
    Refusal::new(Reason::BadRequest, "the request's body did not arrive whole")
}
