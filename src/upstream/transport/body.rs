//! Bodies on their way to and from the apiserver.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Full, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use tower::BoxError;

use super::{http1::Checkout, http2::Slot};

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// The body of a request.
pub enum OutboundBody {
    /// Held whole, so that it can be sent again.
    Whole(Bytes),
    Streamed(Option<UnsyncBoxBody<Bytes, BoxError>>),
}

impl Default for OutboundBody {
    fn default() -> Self {
        Self::Whole(Bytes::new())
    }
}

impl OutboundBody {
    pub fn is_replayable(&self) -> bool {
        matches!(self, Self::Whole(_))
    }

    pub fn for_attempt(&mut self) -> Self {
        match self {
            Self::Whole(bytes) => Self::Whole(bytes.clone()),
            Self::Streamed(body) => Self::Streamed(body.take()),
        }
    }
}

impl Body for OutboundBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match self.get_mut() {
            Self::Whole(bytes) if !bytes.is_empty() => {
                Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes)))))
            }
            // Trailers are headers that nobody has checked, so they stop here.
            Self::Streamed(Some(body)) => Pin::new(body)
                .poll_frame(cx)
                .map(|frame| frame.filter(|frame| !frame.as_ref().is_ok_and(Frame::is_trailers))),
            _ => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Streamed(body) => body.as_ref().is_none_or(Body::is_end_stream),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed(body) => body.as_ref().map(Body::size_hint).unwrap_or_default(),
        }
    }
}

/// The body of a response. It holds its share of the connection until it is dropped.
pub struct ReplyBody(pub(super) ReplySource);

pub enum ReplySource {
    Whole(Full<Bytes>),
    Http1 { body: Incoming, _connection: Option<Checkout> },
    Http2 { stream: h2::RecvStream, _slot: Slot },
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

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match &mut self.get_mut().0 {
            ReplySource::Whole(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            ReplySource::Http1 { body, .. } => Pin::new(body).poll_frame(cx).map_err(Into::into),
            ReplySource::Http2 { stream, .. } => Poll::Ready(ready!(stream.poll_data(cx)).map(|data| {
                let data = data?;
                // The window opens only as the caller reads: this is the backpressure.
                stream.flow_control().release_capacity(data.len())?;
                Ok(Frame::data(data))
            })),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            ReplySource::Whole(body) => body.is_end_stream(),
            ReplySource::Http1 { body, .. } => body.is_end_stream(),
            ReplySource::Http2 { stream, .. } => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            ReplySource::Whole(body) => body.size_hint(),
            ReplySource::Http1 { body, .. } => body.size_hint(),
            ReplySource::Http2 { .. } => SizeHint::default(),
        }
    }
}
