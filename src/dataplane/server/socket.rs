//! The wrapper around a caller's stream through which hyper reads and writes.

use std::{
    io,
    io::IoSlice,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    time::{Sleep, sleep},
};

use super::{buffer_accounting::BufferAccounting, timeouts::Activity};

/// A connection's stream. It reports its traffic to the [`BufferAccounting`], and keeps `guards` alive while the socket
/// is open, even after an upgrade.
pub(super) struct Socket<S, G> {
    stream: S,
    accounting: Arc<Mutex<BufferAccounting>>,
    _guards: G,
}

impl<S, G> Socket<S, G> {
    pub(super) fn new(stream: S, accounting: Arc<Mutex<BufferAccounting>>, guards: G) -> Self {
        Self { stream, accounting, _guards: guards }
    }
}

impl<S: AsyncRead + Unpin, G: Unpin> AsyncRead for Socket<S, G> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, accounting, .. } = self.get_mut();
        let mut accounting = accounting.lock();
        let allowance = accounting.allowance();
        if allowance == 0 {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let mut limited = stream.take(allowance as u64);
        ready!(Pin::new(&mut limited).poll_read(cx, buffer))?;
        accounting.read(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin, G: Unpin> AsyncWrite for Socket<S, G> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, data);
        if polled.is_pending() {
            self.accounting.lock().wrote(true);
        }
        polled
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        self.accounting.lock().wrote(polled.is_pending());
        polled
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// How long a client that has shut down its sending side may wait for a response. hyper's own `half_close`
/// option has no limit, and would keep an idle watch open for a client that is gone.
const HALF_CLOSE_GRACE: Duration = Duration::from_secs(1);

pub(super) struct HalfCloseStream<S> {
    stream: S,
    activity: Arc<Activity>,
    /// The timer that starts when the client half-closes with a request unanswered. hyper sees the end of
    /// input when the timer fires.
    grace: Option<Pin<Box<Sleep>>>,
}

impl<S> HalfCloseStream<S> {
    pub fn new(stream: S, activity: Arc<Activity>) -> Self {
        Self { stream, activity, grace: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for HalfCloseStream<S> {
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

impl<S: AsyncWrite + Unpin> AsyncWrite for HalfCloseStream<S> {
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
