//! The bodies of requests to the apiserver and of its responses.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use tower::BoxError;

pub type PolledFrame = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// The body of a request.
pub enum OutboundBody {
    /// A buffered body, which can be sent again on a retry.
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

    /// Returns the buffered body, or an empty slice if the body is streamed.
    pub fn held(&self) -> &[u8] {
        match self {
            Self::Whole(bytes) => bytes,
            Self::Streamed(_) => &[],
        }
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

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        match self.get_mut() {
            Self::Whole(bytes) if !bytes.is_empty() => {
                Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes)))))
            }
            Self::Streamed(Some(body)) => Pin::new(body).poll_frame(cx),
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
