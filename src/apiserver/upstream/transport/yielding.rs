//! A stream that makes its reader yield to other tasks at regular intervals.
//!
//! h2 reads a connection for as long as data is available, and a response is charged to the memory budget only
//! when the request's own task runs. Without yielding, a burst of large responses would fill the flow-control
//! windows of all streams before the budget could evict their owner.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const BYTES_BETWEEN_YIELDS: usize = 128 << 10;

pub struct Yielding<S> {
    stream: S,
    /// The bytes that have been read since the reader last waited.
    bytes_read: usize,
}

impl<S> Yielding<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, bytes_read: 0 }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Yielding<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.bytes_read >= BYTES_BETWEEN_YIELDS {
            self.bytes_read = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let polled = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.bytes_read =
            if polled.is_pending() { 0 } else { self.bytes_read + buffer.filled().len() - before };
        polled
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Yielding<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;

    use super::*;

    #[test]
    fn a_stream_that_always_has_data_still_makes_its_reader_wait() {
        let mut stream = Yielding::new(tokio::io::repeat(1));
        let mut buffer = vec![0; BYTES_BETWEEN_YIELDS / 2];
        let reads = [(); 4].map(|()| stream.read(&mut buffer).now_or_never().is_some());
        assert_eq!(reads, [true, true, false, true]);
    }
}
