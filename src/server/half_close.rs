//! An HTTP/1 connection whose client may close its half, and still get its answer.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Sleep, sleep},
};

use super::activity::Activity;

/// How long a client that has closed its half may still get an answer. hyper's own option for that has no limit, and would
/// keep a quiet watch open for a client that is gone.
const HALF_CLOSE_GRACE: Duration = Duration::from_secs(1);

pub(super) struct HalfClosable<S> {
    stream: S,
    activity: Arc<Activity>,
    /// Set when the client's half closed with a request unanswered. hyper learns of that when it has passed.
    grace: Option<Pin<Box<Sleep>>>,
}

impl<S> HalfClosable<S> {
    pub fn new(stream: S, activity: Arc<Activity>) -> Self {
        Self { stream, activity, grace: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for HalfClosable<S> {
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

impl<S: AsyncWrite + Unpin> AsyncWrite for HalfClosable<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, data)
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
