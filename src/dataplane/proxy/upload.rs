//! Forwarding a request's body only while its caller has access.
//!
//! Without this check, a caller could start a write, hold back the body, and finish the write after their
//! token was revoked.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{iter, try_unfold},
};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::timeout;
use tower::BoxError;

use super::{
    request_body::RequestBody,
    state::{Exchange, Proxy},
};
use crate::{
    apiserver::upstream::OutboundBody,
    common::refusal::Refusal,
    dataplane::{audit::RequestAudit, authn::Caller},
    net::{
        budget::{Charge, costs},
        request::Peer,
    },
};

/// The apiserver's limit on the size of a request body.
const MAX_API_BODY_BYTES: usize = 3 << 20;
/// The largest body for a pod or a service that is buffered.
const MAX_HELD_PROXIED_BYTES: u64 = 64 << 10;

/// Returns the body to send. A body for the apiserver itself is buffered first, so that it can be resent
/// after a GOAWAY and a slow caller holds no apiserver seat.
pub(super) async fn outbound_body(exchange: &mut Exchange, caller: &Caller) -> Result<OutboundBody, Refusal> {
    let length = exchange.body.length();
    if length == Some(0) {
        return Ok(OutboundBody::default());
    }
    exchange.peer.continue_signal.give_if_expected(&exchange.head);
    let mut upload = Upload {
        body: std::mem::take(&mut exchange.body),
        caller: caller.clone(),
        peer: exchange.peer.clone(),
        proxy: exchange.worker.proxy.clone(),
        audit: exchange.audit.clone(),
    };
    let account = &exchange.peer.account;
    let mut start = Start { data: Vec::new(), charge: account.charge(0) };
    if exchange.kind.takes_a_seat() || length.is_some_and(|length| length <= MAX_HELD_PROXIED_BYTES) {
        let reading =
            Box::pin(timeout(exchange.snapshot.limits.response_timeout, upload.read_into(&mut start)));
        reading.await.map_err(|_| Refusal::cut_short())??;
        if start.data.len() <= MAX_API_BODY_BYTES {
            return Ok(OutboundBody::Whole(Bytes::from_owner(start)));
        }
    }
    // The upload can continue after the response has started, so it has its own charge.
    let charge = account.charge(costs::STREAMED_UPLOAD);
    let rest = try_unfold((upload, charge), async |(mut upload, charge)| {
        Ok::<_, BoxError>(upload.next().await?.map(|data| (data, (upload, charge))))
    });
    let start = (!start.data.is_empty()).then(|| Ok(Bytes::from_owner(start)));
    let frames = iter(start).chain(rest).map_ok(Frame::data);
    Ok(OutboundBody::Streamed(Some(StreamBody::new(frames).boxed_unsync())))
}

/// The buffered start of a body. It stays charged for as long as anything refers to it.
struct Start {
    data: Vec<u8>,
    charge: Charge,
}

impl AsRef<[u8]> for Start {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

struct Upload {
    body: RequestBody,
    caller: Caller,
    peer: Arc<Peer>,
    proxy: Arc<Proxy>,
    audit: Option<RequestAudit>,
}

impl Upload {
    /// Returns the next chunk, or `None` at the end, after checking that the caller still has access.
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let data = self.body.next().await.map_err(|_| Refusal::cut_short())?;
        self.proxy.recheck(&self.caller, &self.peer).await?;
        if let (Some(audit), Some(data)) = (&self.audit, &data) {
            audit.request_data(data);
        }
        Ok(data)
    }

    /// Reads to the end of the body, or until the data exceeds the apiserver's limit.
    async fn read_into(&mut self, start: &mut Start) -> Result<(), Refusal> {
        while start.data.len() <= MAX_API_BODY_BYTES
            && let Some(data) = self.next().await?
        {
            // Each chunk is copied, because it would otherwise keep its whole read buffer allocated.
            start.data.extend_from_slice(&data);
            start.charge.resize(start.data.capacity());
        }
        Ok(())
    }
}
