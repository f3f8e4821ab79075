//! Writing many HTTP/2 frames with one system call, as `TCP_CORK` does.
//!
//! h2 flushes after every DATA frame, and each flush costs a TLS record and a write. This wrapper ignores
//! h2's flushes, and sends everything that h2 wrote when h2 next waits. Nothing is held across a wait, so no
//! response is delayed.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frame_injector::FrameInjector;
use crate::net::request::ContinueSignal;

/// The most that rustls accepts in one write: four full records, less their overhead.
const BATCH_BYTES: usize = 63 << 10;

/// A stream that buffers h2's writes. They are sent only while [`Corked::flushing`] runs on a clone.
pub(super) struct Corked<S>(Arc<Mutex<WriteBatch<S>>>);

struct WriteBatch<S> {
    stream: S,
    bytes: Vec<u8>,
    sent: usize,
    needs_flush: bool,
    injector: FrameInjector,
}

impl<S> Clone for Corked<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncWrite + Unpin> Corked<S> {
    pub(super) fn new(stream: S) -> Self {
        Self(Arc::new(Mutex::new(WriteBatch {
            stream,
            bytes: Vec::new(),
            sent: 0,
            needs_flush: false,
            injector: FrameInjector::default(),
        })))
    }

    /// Runs `writer`, and after each poll sends what it has written, together with any `100 Continue` that is
    /// `due`.
    pub(super) async fn flushing<F: Future>(&self, writer: F, due: &ContinueSignal) -> io::Result<F::Output> {
        let mut writer = pin!(writer);
        poll_fn(|cx| {
            let polled = writer.as_mut().poll(cx);
            let mut batch = self.0.lock();
            if batch.injector.may_inject() && due.take(cx) {
                let frames = batch.injector.continues();
                batch.bytes.extend(frames);
                batch.needs_flush = true;
            }
            // If the flush is pending, it wakes this same task.
            if let Poll::Ready(Err(error)) = batch.poll_flush(cx) {
                return Poll::Ready(Err(error));
            }
            polled.map(Ok)
        })
        .await
    }
}

impl<S: AsyncWrite + Unpin> WriteBatch<S> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.bytes.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.bytes[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sent += written,
            }
        }
        self.bytes.clear();
        self.sent = 0;
        Poll::Ready(Ok(()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.needs_flush {
            ready!(self.poll_send(cx))?;
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            // The buffer is freed, so that an idle connection holds none.
            self.bytes = Vec::new();
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Corked<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut batch = self.0.lock();
        let before = buffer.filled().len();
        ready!(Pin::new(&mut batch.stream).poll_read(cx, buffer))?;
        batch.injector.read(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut batch = self.0.lock();
        if batch.bytes.len() >= BATCH_BYTES {
            ready!(batch.poll_send(cx))?;
        }
        let before = batch.bytes.len();
        batch.bytes.reserve_exact(BATCH_BYTES - before);
        for slice in slices {
            let room = BATCH_BYTES - batch.bytes.len();
            batch.bytes.extend_from_slice(&slice[..slice.len().min(room)]);
        }
        batch.needs_flush = true;
        let WriteBatch { bytes, injector, .. } = &mut *batch;
        let taken = bytes.len() - before;
        injector.wrote(bytes, before, BATCH_BYTES);
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut batch = self.0.lock();
        ready!(batch.poll_flush(cx))?;
        Pin::new(&mut batch.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn every_byte_arrives_in_order_through_a_narrow_pipe_and_a_wait_sends_the_rest() {
        let (near, mut far) = duplex(1000);
        let cork = Corked::new(near);
        let expected = (0..200_000).map(|n: u32| (n % 251) as u8).collect::<Vec<_>>();
        let mut stream = cork.clone();
        let never = ContinueSignal::default();
        let writing = async {
            for piece in expected.chunks(7001) {
                stream.write_all(piece).await.unwrap();
                stream.flush().await.unwrap();
            }
            stream.read_u8().await.unwrap()
        };
        let writer = cork.flushing(writing, &never);
        let reader = async {
            let mut received = vec![0; expected.len()];
            far.read_exact(&mut received).await.unwrap();
            far.write_u8(u8::from(received == expected)).await.unwrap();
        };
        assert_eq!(tokio::join!(writer, reader).0.unwrap(), 1);
    }
}
