//! Timing out connections that are idle or slow to send their headers. A busy connection never times out.
//!
//! Requests only update counters. A connection has one timer, which is reset only when it must fire sooner,
//! so a busy connection needs no timer work for each request.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// How long a connection may take to close gracefully after its last request has finished.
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
    /// The bytes of the next HTTP/1 request that have arrived.
    head_bytes: AtomicUsize,
    /// Whether the latest request has no response yet.
    is_unanswered: AtomicBool,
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
        self.head_bytes.store(0, Relaxed);
        self.is_unanswered.store(true, Relaxed);
        InFlight(self.clone())
    }

    /// Records a read, and returns how many bytes of the next request's head have arrived.
    pub(super) fn read_http1(&self, bytes: usize) -> usize {
        if self.in_flight.load(Relaxed) > 0 { 0 } else { self.head_bytes.fetch_add(bytes, Relaxed) + bytes }
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.is_unanswered.load(Relaxed)
    }

    pub(super) fn answered(&self) -> usize {
        self.begun.load(Relaxed).saturating_sub(self.in_flight.load(Relaxed))
    }

    /// Asks the connection to close gracefully.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    fn phase(&self) -> Phase {
        match self.begun.load(Relaxed) {
            _ if self.in_flight.load(Relaxed) > 0 => Phase::Busy,
            _ if self.head_bytes.load(Relaxed) > 0 => Phase::AwaitingHead,
            0 => Phase::AwaitingHead,
            after_requests => Phase::Idle { after_requests },
        }
    }
}

/// Drives `connection` until it ends. The error is the label of the timeout that ended it.
pub(super) async fn supervise<C: Future>(
    mut connection: Pin<&mut C>,
    close_gracefully: fn(Pin<&mut C>),
    activity: &Activity,
    // This is a function because the timeouts change when the connection authenticates.
    timeouts: impl Fn() -> Timeouts,
    draining: &CancellationToken,
) -> Result<C::Output, &'static str> {
    let mut timer = pin!(sleep(timeouts().header));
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
            // A request that is on its way would fail if the drain closed the connection now.
            let mut is_drained =
                || activity.phase() != Phase::AwaitingHead && drain.as_mut().poll(cx).is_ready();
            if !is_closing && (has_idled_out || activity.is_retired.load(Relaxed) || is_drained()) {
                is_closing = true;
                since = Instant::now();
                close_gracefully(connection.as_mut());
                continue;
            }
            if activity.phase() != phase {
                phase = activity.phase();
                since = Instant::now();
            }
            let timeouts = timeouts();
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

/// A guard that marks the connection as busy.
pub(super) struct InFlight(Arc<Activity>);

impl InFlight {
    pub(super) fn answered(&self) {
        self.0.is_unanswered.store(false, Relaxed);
    }

    pub(super) fn retire(&self) {
        self.0.retire();
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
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
        let ended = supervise(connection, |_| {}, activity, || TIMEOUTS, &CancellationToken::new()).await;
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
                activity.read_http1(1);
                sleep(Duration::from_secs(1)).await;
            }
        };
        assert_eq!(outcome(&activity, client).await, ("header_timeout", 23));
    }
}
