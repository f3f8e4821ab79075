//! Timing out connections that are idle or slow with their headers, and never one that is busy.
//!
//! Requests only touch counters. The connection's one timer is moved only when it must fire sooner,
//! so a busy connection costs no timer work for each request.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

/// How long a connection that was asked to close may take over it, once its requests are done.
const CLOSING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub header: Duration,
    pub idle: Duration,
}

#[derive(Default)]
pub(super) struct Activity {
    begun: AtomicUsize,
    in_flight: AtomicUsize,
    has_part_of_a_head: AtomicBool,
    is_retired: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    AwaitingHead,
    Busy,
    Idle { after_requests: usize },
}

impl Activity {
    pub(super) fn begin(self: &Arc<Self>) -> InFlight {
        self.begun.fetch_add(1, Relaxed);
        self.in_flight.fetch_add(1, Relaxed);
        self.has_part_of_a_head.store(false, Relaxed);
        InFlight(self.clone())
    }

    /// Has the connection closed gracefully.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    fn phase(&self) -> Phase {
        match self.begun.load(Relaxed) {
            _ if self.in_flight.load(Relaxed) > 0 => Phase::Busy,
            _ if self.has_part_of_a_head.load(Relaxed) => Phase::AwaitingHead,
            0 => Phase::AwaitingHead,
            after_requests => Phase::Idle { after_requests },
        }
    }
}

/// Drives `connection` to its end. The error names the timeout that cut it short.
pub(super) async fn supervise<C: Future>(
    mut connection: Pin<&mut C>,
    close_gracefully: fn(Pin<&mut C>),
    activity: &Activity,
    timeouts: Timeouts,
    draining: &CancellationToken,
) -> Result<C::Output, &'static str> {
    let mut timer = pin!(sleep(timeouts.header));
    let mut drain = pin!(draining.cancelled());
    let mut phase = Phase::AwaitingHead;
    let mut since = Instant::now();
    let mut is_closing = false;
    let mut has_idled_out = false;
    poll_fn(|cx| {
        loop {
            if let Poll::Ready(output) = connection.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            if !is_closing
                && (has_idled_out || activity.is_retired.load(Relaxed) || drain.as_mut().poll(cx).is_ready())
            {
                is_closing = true;
                since = Instant::now();
                close_gracefully(connection.as_mut());
                continue;
            }
            if activity.phase() != phase {
                phase = activity.phase();
                since = Instant::now();
            }
            let deadline = since
                + match phase {
                    Phase::AwaitingHead => timeouts.header,
                    Phase::Idle { .. } if is_closing => CLOSING_TIME,
                    Phase::Idle { .. } | Phase::Busy => timeouts.idle,
                };
            if deadline < timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            ready!(timer.as_mut().poll(cx));
            match phase {
                _ if deadline > timer.deadline() => timer.as_mut().reset(deadline),
                Phase::Busy => since = Instant::now(),
                Phase::AwaitingHead => return Poll::Ready(Err("header_timeout")),
                Phase::Idle { .. } if is_closing => return Poll::Ready(Err("close_timeout")),
                Phase::Idle { .. } => has_idled_out = true,
            }
        }
    })
    .await
}

/// Keeps the connection busy while it lives.
pub(super) struct InFlight(Arc<Activity>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

/// A connection's stream. It notes the first bytes of an HTTP/1 request, and holds `guards` for
/// as long as the socket is open, also after an upgrade.
pub(super) struct Socket<S, G> {
    stream: S,
    http1: Option<Arc<Activity>>,
    _guards: G,
}

impl<S, G> Socket<S, G> {
    pub(super) fn new(stream: S, http1: Option<Arc<Activity>>, guards: G) -> Self {
        Self { stream, http1, _guards: guards }
    }
}

impl<S: AsyncRead + Unpin, G: Unpin> AsyncRead for Socket<S, G> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        if let Some(activity) = self.http1.as_ref().filter(|activity| activity.in_flight.load(Relaxed) == 0) {
            activity.has_part_of_a_head.store(true, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin, G: Unpin> AsyncWrite for Socket<S, G> {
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
    use super::*;

    const TIMEOUTS: Timeouts = Timeouts { header: Duration::from_secs(3), idle: Duration::from_secs(50) };

    /// Supervises `client`, which stands for a connection that ignores being asked to close.
    async fn outcome(activity: &Activity, client: impl Future<Output = ()>) -> (&'static str, u64) {
        let started = Instant::now();
        let connection = pin!(async {
            client.await;
            std::future::pending::<()>().await;
        });
        let ended = supervise(connection, |_| {}, activity, TIMEOUTS, &CancellationToken::new()).await;
        (ended.unwrap_err(), started.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_with_no_request_has_the_header_timeout() {
        assert_eq!(outcome(&Activity::default(), async {}).await, ("header_timeout", 3));
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_stream_is_never_idle() {
        let activity = Arc::new(Activity::default());
        let stream = async {
            let _in_flight = activity.begin();
            sleep(Duration::from_secs(9000)).await;
        };
        assert_eq!(outcome(&activity, stream).await, ("close_timeout", 9000 + 50 + CLOSING_TIME.as_secs()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_dribbled_head_is_timed_from_its_first_byte() {
        let activity = Arc::new(Activity::default());
        let client = async {
            drop(activity.begin());
            sleep(Duration::from_secs(20)).await;
            loop {
                activity.has_part_of_a_head.store(true, Relaxed);
                sleep(Duration::from_secs(1)).await;
            }
        };
        assert_eq!(outcome(&activity, client).await, ("header_timeout", 23));
    }
}
