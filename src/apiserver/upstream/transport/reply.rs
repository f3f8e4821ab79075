//! The body of a response from the apiserver.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::RecvStream;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use tower::BoxError;

use super::{
    body::PolledFrame,
    http1::Http1Body,
    http2::{Http2Body, StreamBuffer},
};
use crate::net::budget::costs;

/// A frame below this size is usually a whole response, so no further frame is looked for.
const MIN_GATHERED_BYTES: usize = 4 << 10;
const MAX_GATHERED_BYTES: usize = 48 << 10;

/// The body of a response from the apiserver. The body keeps its stream or connection until it is dropped.
pub struct ReplyBody(pub(super) ReplySource);

pub(super) enum ReplySource {
    Whole(Full<Bytes>),
    Http1(Http1Body),
    Http2(Http2Body),
    Buffered(StreamBuffer),
}

impl ReplyBody {
    /// Returns the maximum memory that the body can be holding. While reading `is_paused`, the apiserver may
    /// fill the whole flow-control window.
    pub fn footprint(&self, is_paused: bool) -> usize {
        match &self.0 {
            ReplySource::Whole(body) => body.size_hint().lower() as usize,
            ReplySource::Http1(reply) => reply.footprint(),
            ReplySource::Http2(reply) if is_paused && !reply.stream.is_end_stream() => {
                costs::in_read_buffers(reply.window)
            }
            // A stream buffer has its own charge.
            ReplySource::Http2(_) | ReplySource::Buffered(_) => 0,
        }
    }
}

impl Default for ReplyBody {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl From<Bytes> for ReplyBody {
    fn from(bytes: Bytes) -> Self {
        Self(ReplySource::Whole(Full::new(bytes)))
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        match &mut self.get_mut().0 {
            ReplySource::Whole(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            ReplySource::Http1(reply) => {
                let polled = Pin::new(&mut reply.body).poll_frame(cx).map_err(Into::into);
                polled.map_ok(|frame| {
                    frame.map_data(|data| {
                        reply.carried(data.len());
                        detached(&data)
                    })
                })
            }
            ReplySource::Buffered(buffer) => buffer.poll_data(cx).map_ok(Frame::data).map_err(Into::into),
            ReplySource::Http2(Http2Body { stream, .. }) => {
                poll_gathered(stream, cx).map_ok(Frame::data).map_err(Into::into)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            ReplySource::Whole(body) => body.is_end_stream(),
            ReplySource::Http1(Http1Body { body, .. }) => body.is_end_stream(),
            ReplySource::Http2(Http2Body { stream, .. }) => stream.is_end_stream(),
            ReplySource::Buffered(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            ReplySource::Whole(body) => body.size_hint(),
            ReplySource::Http1(Http1Body { body, .. }) => body.size_hint(),
            ReplySource::Http2(_) | ReplySource::Buffered(_) => SizeHint::default(),
        }
    }
}

/// Returns a copy of the frames that have arrived on `stream`, as one chunk. Each chunk costs an allocation, a
/// charge and several locks on its way to the caller, so a large response should have few of them.
fn poll_gathered(stream: &mut RecvStream, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, h2::Error>>> {
    let Some(first) = ready!(stream.poll_data(cx)?) else { return Poll::Ready(None) };
    let mut length = first.len();
    let mut others = Vec::new();
    // An error is not lost here, because h2 returns it again at the next poll.
    while (MIN_GATHERED_BYTES..MAX_GATHERED_BYTES).contains(&length)
        && let Poll::Ready(Some(Ok(data))) = stream.poll_data(cx)
    {
        length += data.len();
        others.push(data);
    }
    // The window opens only as the caller reads, which provides the backpressure.
    stream.flow_control().release_capacity(length)?;
    let mut chunk = Vec::with_capacity(length);
    for data in [&first].into_iter().chain(&others) {
        chunk.extend_from_slice(data);
    }
    Poll::Ready(Some(Ok(chunk.into())))
}

/// Copies a chunk. The original would keep its whole read buffer allocated for as long as the reader stalls.
fn detached(data: &[u8]) -> Bytes {
    Bytes::copy_from_slice(data)
}
