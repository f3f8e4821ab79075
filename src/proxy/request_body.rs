//! The body of a caller's request.

use std::time::Duration;

use bytes::Bytes;
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::time::timeout;

/// How much of a refused body is read: more than the apiserver's own limit of 3 MiB.
const DISCARD_BYTES: usize = 4 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(5);

/// The part of a body that has yet to be read.
#[derive(Default)]
pub(super) struct RequestBody(Option<Incoming>);

impl RequestBody {
    pub(super) fn new(body: Incoming) -> Self {
        Self(Some(body).filter(|body| !body.is_end_stream()))
    }

    /// How long it is, if the caller has said.
    pub(super) fn length(&self) -> Option<u64> {
        self.0.as_ref().map_or(Some(0), |body| body.size_hint().exact())
    }

    /// The next piece, or `None` at the end. Trailers are headers that nobody has checked, so they stop here.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, hyper::Error> {
        let Some(body) = &mut self.0 else { return Ok(None) };
        let data = body.frame().await.transpose()?.and_then(|frame| frame.into_data().ok());
        if data.is_none() {
            self.0 = None;
        }
        Ok(data)
    }
}

impl Drop for RequestBody {
    /// Discards the rest. Leaving data unread resets the connection or the stream, and the client might never see why it was refused.
    fn drop(&mut self) {
        if let Some(body) = self.0.take().filter(|body| !body.is_end_stream()) {
            let mut body = Limited::new(body, DISCARD_BYTES);
            tokio::spawn(timeout(DISCARD_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}
