//! Shared HTTP/2 connections, for requests that are over soon.
//!
//! Streams are counted and another connection is opened when all are full, so nothing queues at
//! the apiserver's stream limit. The connection's window holds every stream's window at once, so
//! stalled readers cannot use it up.
//!
//! A stream that is reset before its answer leaves its handler running, or queued. Go closes a connection, with
//! everybody's requests on it, once four times its stream limit are queued. So one that comes near is retired.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use h2::{Ping, PingPong, Reason, client::SendRequest};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tower::BoxError;
use tracing::warn;

use super::error::SendError;
use crate::{net::Dialer, request::content_length};

const MAX_STREAMS: usize = 100;
/// The most that one stalled reader can make us hold.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * (MAX_STREAMS as u32 + 1) * 2;
const MAX_IDLE_CONNECTIONS: usize = 2;
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Http2 {
    open: Mutex<Vec<Arc<Connection>>>,
    /// Held while dialling, so that a burst opens one connection rather than one each.
    dialling: tokio::sync::Mutex<LastFailure>,
    dials: AtomicUsize,
    unsupported: AtomicBool,
}

type LastFailure = Option<String>;

struct Connection {
    sender: SendRequest<Bytes>,
    max_streams: usize,
    streams: AtomicUsize,
    retired: Arc<AtomicBool>,
    /// The streams that were given up before their answer.
    resets: AtomicUsize,
    /// How many of those have left the apiserver's queue, as a later stream has been answered.
    resets_passed: AtomicUsize,
    max_queued_resets: usize,
}

/// A response's body, and its share of the connection.
pub struct Http2Body {
    pub stream: h2::RecvStream,
    /// The most that can arrive unread.
    pub window: usize,
    _slot: Slot,
}

/// The right to one stream on a connection.
pub struct Slot(Arc<Connection>);

impl Http2 {
    /// Finds room for a stream. `None` if the apiserver, or a load balancer before it, speaks only HTTP/1.1.
    pub async fn slot(&self, dialer: &Dialer) -> Result<Option<Slot>, SendError> {
        match self.free_slot() {
            None if !self.unsupported.load(Relaxed) => Box::pin(self.dial(dialer)).await,
            slot => Ok(slot),
        }
    }

    fn free_slot(&self) -> Option<Slot> {
        let mut open = self.open.lock();
        let mut idle = 0;
        open.retain(|connection| {
            idle += usize::from(connection.streams.load(Relaxed) == 0);
            let is_spare = idle > MAX_IDLE_CONNECTIONS && connection.streams.load(Relaxed) == 0;
            !is_spare && !connection.retired.load(Relaxed)
        });
        open.iter()
            .find(|connection| connection.streams.load(Relaxed) < connection.max_streams)
            .map(Slot::new)
    }

    async fn dial(&self, dialer: &Dialer) -> Result<Option<Slot>, SendError> {
        let dials_before = self.dials.load(Relaxed);
        let mut last_failure = self.dialling.lock().await;
        let slot = self.free_slot();
        if slot.is_some() || self.unsupported.load(Relaxed) {
            return Ok(slot);
        }
        // Whoever waited through a failed dial shares its failure instead of waiting out another.
        if let Some(failure) = last_failure.as_deref().filter(|_| self.dials.load(Relaxed) != dials_before) {
            return Err(SendError::Connect(failure.into()));
        }
        let connected = connect(dialer).await;
        self.dials.fetch_add(1, Relaxed);
        *last_failure = connected.as_ref().err().map(|error| crate::util::text::chain(&**error));
        let Some(connection) = connected.map_err(SendError::Connect)? else {
            self.unsupported.store(true, Relaxed);
            return Ok(None);
        };
        let slot = Slot::new(&connection);
        self.open.lock().push(connection);
        Ok(Some(slot))
    }
}

async fn connect(dialer: &Dialer) -> Result<Option<Arc<Connection>>, BoxError> {
    let Some(link) = dialer.http2().await? else { return Ok(None) };
    let (sender, mut driver) = h2::client::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .enable_push(false)
        .handshake(link)
        .await?;
    let mut pings = driver.ping_pong().ok_or("a new connection has no pings")?;
    // The server's settings, and so its stream limit, arrive before the answer to a ping.
    tokio::select! {
        answered = timeout(PING_TIMEOUT, pings.ping(Ping::opaque())) => answered??,
        closed = &mut driver => return Err(closed.map_or_else(Into::into, |()| "closed at once".into())),
    };
    let retired = Arc::new(AtomicBool::new(false));
    let their_limit = sender.current_max_send_streams();
    let connection = Connection {
        sender,
        max_streams: their_limit.clamp(1, MAX_STREAMS),
        streams: AtomicUsize::new(0),
        retired: retired.clone(),
        resets: AtomicUsize::new(0),
        resets_passed: AtomicUsize::new(0),
        max_queued_resets: 2 * their_limit.clamp(1, 10 * MAX_STREAMS),
    };
    // Its own task, so that the traffic's many wake-ups do not each poll a timer too.
    let watchdog = tokio::spawn(until_silent(pings));
    tokio::spawn(async move {
        futures_util::future::select(pin!(driver), watchdog).await;
        retired.store(true, Relaxed);
    });
    Ok(Some(Arc::new(connection)))
}

async fn until_silent(mut pings: PingPong) {
    loop {
        sleep(PING_INTERVAL).await;
        match timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await {
            Ok(Ok(_)) => {}
            Ok(Err(_closed)) => return,
            Err(_) => return warn!("a connection to the apiserver went silent; closing it"),
        }
    }
}

impl Slot {
    fn new(connection: &Arc<Connection>) -> Self {
        connection.streams.fetch_add(1, Relaxed);
        Self(connection.clone())
    }

    pub async fn send(self, head: Request<()>, body: Bytes) -> Result<Response<Http2Body>, SendError> {
        let opened = self.0.sender.clone().send_request(head, body.is_empty());
        let (response, mut upload) = opened.map_err(|error| self.unsent(error))?;
        if !body.is_empty() {
            // If this fails, so does the response, and with the better reason.
            let _ = upload.send_data(body, true);
        }
        drop(upload);
        let unanswered = Unanswered(&self.0);
        let resets_before = self.0.resets.load(Relaxed);
        let answered = response.await;
        std::mem::forget(unanswered);
        match answered {
            Ok(response) => {
                self.0.resets_passed.fetch_max(resets_before, Relaxed);
                let window = content_length(response.headers())
                    .map_or(STREAM_WINDOW.into(), |length| length.min(STREAM_WINDOW.into()))
                    as usize;
                Ok(response.map(|stream| Http2Body { stream, window, _slot: self }))
            }
            Err(error) if was_not_processed(&error) => Err(self.unsent(error)),
            Err(error) => Err(SendError::Broken(error.into())),
        }
    }

    fn unsent(&self, error: h2::Error) -> SendError {
        self.0.retired.store(true, Relaxed);
        SendError::Unsent(error.into())
    }
}

/// A guard that is dropped only if the caller gives up.
struct Unanswered<'a>(&'a Connection);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let resets = self.0.resets.fetch_add(1, Relaxed) + 1;
        if resets - self.0.resets_passed.load(Relaxed) >= self.0.max_queued_resets {
            self.0.retired.store(true, Relaxed);
        }
    }
}

/// Whether the server has promised, in either of two ways, that it did nothing (RFC 9113, 8.7).
fn was_not_processed(error: &h2::Error) -> bool {
    let promise = if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(promise)
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.streams.fetch_sub(1, Relaxed);
    }
}
