//! An HTTP/1 connection that answers where hyper by itself would only hang up.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Sleep, sleep},
};

use super::{activity::Activity, unparsed::explained_http1};

/// How long a client that has closed its half may still get an answer. hyper's own option for that has no limit, and would
/// keep a quiet watch open for a client that is gone.
const HALF_CLOSE_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Courteous<S> {
    stream: S,
    activity: Arc<Activity>,
    /// Set when the client's half closed with a request unanswered. hyper learns of that when it has passed.
    grace: Option<Pin<Box<Sleep>>>,
    /// What is left to send in place of hyper's empty answer.
    explanation: Option<Bytes>,
    is_tunnel: bool,
}

impl<S> Courteous<S> {
    pub fn new(stream: S, activity: Arc<Activity>) -> Self {
        Self { stream, activity, grace: None, explanation: None, is_tunnel: false }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Courteous<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.grace.is_none() {
            let before = buffer.filled().len();
            let read = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
            let has_closed = match &read {
                Ok(()) => buffer.filled().len() == before,
                Err(error) => error.kind() == io::ErrorKind::UnexpectedEof,
            };
            if !has_closed || !self.activity.is_unanswered() {
                return Poll::Ready(read);
            }
        }
        self.grace.get_or_insert_with(|| Box::pin(sleep(HALF_CLOSE_GRACE))).as_mut().poll(cx).map(Ok)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Courteous<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, explanation, is_tunnel, .. } = self.get_mut();
        let first = data.first().map_or(&[][..], |slice| slice);
        *is_tunnel |= first.starts_with(b"HTTP/1.1 101 ");
        if explanation.is_none() && !*is_tunnel && data.len() == 1 {
            *explanation = explained_http1(first).map(Bytes::from);
        }
        let Some(rest) = explanation else { return Pin::new(stream).poll_write_vectored(cx, data) };
        while !rest.is_empty() {
            match ready!(Pin::new(&mut *stream).poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => rest.advance(written),
            }
        }
        *explanation = None;
        Poll::Ready(Ok(first.len()))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
