//! The pool of shared HTTP/2 connections.
//!
//! The pool counts streams and opens another connection when all are full, so no request queues at the
//! apiserver's stream limit. A connection's flow-control window is large enough for all of its streams'
//! windows, so stalled readers cannot exhaust it.
//!
//! When a stream is reset before its response, the handler keeps running or stays queued in the apiserver. Go
//! closes the whole connection once the queue reaches four times the stream limit. A connection that
//! approaches that number is therefore paused: it takes no new streams.
//!
//! A frame that waits inside h2 keeps a whole read buffer allocated, most of which is other streams' data,
//! and h2 does not report how many frames wait. This module copies each frame out as soon as it arrives and
//! charges for the copy. The flow-control window still opens only as the caller reads.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use h2::{FlowControl, Ping, PingPong, Reason, RecvStream, client::SendRequest};
use http::{HeaderValue, Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;
use tracing::warn;

use super::{error::SendError, probe::ConnectionProbe, yielding::Yielding};
use crate::net::{
    budget::{Charge, costs},
    outbound::Dialer,
    request::content_length,
};

const MAX_STREAMS: usize = 100;

const MAX_IDLE_CONNECTIONS: usize = 2;
/// The maximum number of paused connections. A single stream keeps a paused connection open, so their number
/// must be bounded.
const MAX_PAUSED: usize = 8;
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Http2 {
    /// The flow-control window of each stream, which bounds the memory that one stalled reader causes.
    stream_window: u32,
    probe: ConnectionProbe,
    open: Mutex<Vec<Arc<Connection>>>,
    /// The error of the last dial. The lock is held while dialing, so that a burst of requests opens only one
    /// connection.
    dialing: tokio::sync::Mutex<Option<SendError>>,
    dials: AtomicUsize,
    unsupported: AtomicBool,
}

struct Connection {
    sender: SendRequest<Bytes>,
    max_streams: usize,
    stream_window: u32,
    streams: AtomicUsize,
    retired: Arc<AtomicBool>,
    /// The number of streams that were cancelled before their response.
    resets: AtomicUsize,
    /// How many of the cancelled streams are known to have left the apiserver's queue, because a later stream
    /// has been answered.
    resets_passed: AtomicUsize,
    max_queued_resets: usize,
}

/// A response body and its stream slot.
pub struct Http2Body {
    pub stream: h2::RecvStream,
    /// The maximum number of bytes that can arrive without being read.
    pub window: usize,
    pub slot: Slot,
}

/// A guard that counts as one stream on a connection.
pub struct Slot(Arc<Connection>);

impl Connection {
    fn is_paused(&self) -> bool {
        self.resets.load(Relaxed) - self.resets_passed.load(Relaxed) >= self.max_queued_resets
    }
}

impl Http2 {
    pub fn new(stream_window: u32, probe: ConnectionProbe) -> Self {
        Self {
            stream_window,
            probe,
            open: Mutex::default(),
            dialing: tokio::sync::Mutex::default(),
            dials: AtomicUsize::new(0),
            unsupported: AtomicBool::new(false),
        }
    }

    /// Reserves a stream on a connection. Returns `None` if the apiserver, or a load balancer in front of it,
    /// supports only HTTP/1.1. `authorization` is for the probe of a new connection.
    pub async fn slot(
        &self,
        dialer: &Dialer,
        authorization: Option<&HeaderValue>,
    ) -> Result<Option<Slot>, SendError> {
        match self.free_slot() {
            None if !self.unsupported.load(Relaxed) => Box::pin(self.dial(dialer, authorization)).await,
            slot => Ok(slot),
        }
    }

    fn free_slot(&self) -> Option<Slot> {
        let mut open = self.open.lock();
        let mut idle = 0;
        open.retain(|connection| {
            let is_idle = connection.streams.load(Relaxed) == 0;
            idle += usize::from(is_idle);
            let is_spare = is_idle && (idle > MAX_IDLE_CONNECTIONS || connection.is_paused());
            !is_spare && !connection.retired.load(Relaxed)
        });
        open.iter()
            .find(|connection| {
                connection.streams.load(Relaxed) < connection.max_streams && !connection.is_paused()
            })
            .map(Slot::new)
    }

    async fn dial(
        &self,
        dialer: &Dialer,
        authorization: Option<&HeaderValue>,
    ) -> Result<Option<Slot>, SendError> {
        let dials_before = self.dials.load(Relaxed);
        let mut last_failure = self.dialing.lock().await;
        let slot = self.free_slot();
        if slot.is_some() || self.unsupported.load(Relaxed) {
            return Ok(slot);
        }
        // A request that waited for a failed dial shares that failure, instead of waiting for another
        // timeout.
        if let Some(failure) = last_failure.as_ref().filter(|_| self.dials.load(Relaxed) != dials_before) {
            return Err(failure.repeated());
        }
        let connected = self.connect_and_probe(dialer, authorization).await;
        self.dials.fetch_add(1, Relaxed);
        *last_failure = connected.as_ref().err().map(SendError::repeated);
        let Some(connection) = connected? else {
            self.unsupported.store(true, Relaxed);
            return Ok(None);
        };
        let slot = Slot::new(&connection);
        let mut open = self.open.lock();
        // The oldest paused connections resume. The apiserver has accepted several new connections since they
        // were paused, so it has been working through its queues.
        for paused in open.iter().rev().filter(|connection| connection.is_paused()).skip(MAX_PAUSED) {
            paused.resets_passed.store(paused.resets.load(Relaxed), Relaxed);
        }
        open.push(connection);
        Ok(Some(slot))
    }

    async fn connect_and_probe(
        &self,
        dialer: &Dialer,
        authorization: Option<&HeaderValue>,
    ) -> Result<Option<Arc<Connection>>, SendError> {
        let connection = connect(dialer, self.stream_window).await.map_err(SendError::Connect)?;
        if let Some(connection) = &connection {
            self.probe
                .verify(&dialer.endpoint, authorization, async |mut head, path, body| {
                    *head.uri_mut() = dialer.endpoint.url(path);
                    let response = Slot::new(connection).send(head, body).await?;
                    Ok(response.map(|body| {
                        StreamBody::new(stream::unfold(body, async |mut body| {
                            Some((body.stream.data().await?.map(Frame::data), body))
                        }))
                    }))
                })
                .await?;
        }
        Ok(connection)
    }
}

async fn connect(dialer: &Dialer, stream_window: u32) -> Result<Option<Arc<Connection>>, BoxError> {
    let Some(link) = dialer.http2().await? else { return Ok(None) };
    let (sender, mut driver) = h2::client::Builder::new()
        .initial_window_size(stream_window)
        .initial_connection_window_size(stream_window * (MAX_STREAMS as u32 + 1) * 2)
        .enable_push(false)
        .handshake(Yielding::new(link))
        .await?;
    let mut pings = driver.ping_pong().ok_or("a new connection has no pings")?;
    // The server's settings, which include its stream limit, arrive before the answer to a ping.
    tokio::select! {
        answered = timeout(PING_TIMEOUT, pings.ping(Ping::opaque())) => answered??,
        closed = &mut driver => return Err(closed.map_or_else(Into::into, |()| "closed at once".into())),
    };
    let retired = Arc::new(AtomicBool::new(false));
    let their_limit = sender.current_max_send_streams();
    let connection = Connection {
        sender,
        max_streams: their_limit.clamp(1, MAX_STREAMS),
        stream_window,
        streams: AtomicUsize::new(0),
        retired: retired.clone(),
        resets: AtomicUsize::new(0),
        resets_passed: AtomicUsize::new(0),
        max_queued_resets: 2 * their_limit.clamp(1, 10 * MAX_STREAMS),
    };
    // The pings run in their own task, so that each wake-up for traffic does not also poll a timer.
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
            // If sending fails, the response fails too, with a more useful error.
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
                let window = u64::from(self.0.stream_window);
                let window =
                    content_length(response.headers()).map_or(window, |length| length.min(window)) as usize;
                Ok(response.map(|stream| Http2Body { stream, window, slot: self }))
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

/// A guard that counts a stream as cancelled. It is dropped only if the caller gives up before the response.
struct Unanswered<'a>(&'a Connection);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.resets.fetch_add(1, Relaxed);
    }
}

/// Returns whether the server guarantees that it did not process the request (RFC 9113, section 8.7).
fn was_not_processed(error: &h2::Error) -> bool {
    let promise = if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(promise)
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.streams.fetch_sub(1, Relaxed);
    }
}

/// The size at which a chunk stops growing, so that a slow caller receives small amounts at a time.
const PIECE_BYTES: usize = 16 << 10;

/// The data of a stream that the caller has not read yet. An idle stream holds no buffer.
pub struct StreamBuffer {
    unread: Arc<Mutex<BufferedData>>,
    window: FlowControl,
    _receiver: AbortOnDropHandle<()>,
    _slot: Slot,
}

#[derive(Default)]
struct BufferedData {
    pieces: VecDeque<Vec<u8>>,
    end: Option<Result<(), h2::Error>>,
    reader: Option<Waker>,
    charge: Option<Charge>,
}

impl StreamBuffer {
    pub fn new(mut stream: RecvStream, slot: Slot, charge: Option<Charge>) -> Self {
        let unread = Arc::new(Mutex::new(BufferedData { charge, ..BufferedData::default() }));
        unread.lock().update_charge();
        let window = stream.flow_control().clone();
        let receiver = AbortOnDropHandle::new(tokio::spawn(receive(stream, unread.clone())));
        Self { unread, window, _receiver: receiver, _slot: slot }
    }

    pub fn poll_data(&mut self, cx: &Context<'_>) -> Poll<Option<Result<Bytes, h2::Error>>> {
        let mut unread = self.unread.lock();
        if let Some(piece) = unread.pieces.pop_front() {
            let data = piece.into_boxed_slice();
            unread.update_charge();
            return Poll::Ready(Some(self.window.release_capacity(data.len()).map(|()| data.into())));
        }
        match &mut unread.end {
            Some(end) => Poll::Ready(std::mem::replace(end, Ok(())).err().map(Err)),
            None => {
                unread.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl BufferedData {
    fn push(&mut self, data: &[u8]) {
        match self.pieces.back_mut() {
            Some(last) if last.len() + data.len() <= PIECE_BYTES => last.extend_from_slice(data),
            _ if data.is_empty() => {}
            _ => self.pieces.push_back(data.into()),
        }
    }

    fn update_charge(&mut self) {
        if let Some(charge) = &mut self.charge {
            charge.resize(costs::SHARED_STREAM + self.pieces.iter().map(Vec::capacity).sum::<usize>());
        }
    }
}

async fn receive(mut stream: RecvStream, unread: Arc<Mutex<BufferedData>>) {
    loop {
        let received = stream.data().await.transpose();
        let mut unread = unread.lock();
        match received {
            Ok(Some(data)) => unread.push(&data),
            end => unread.end = Some(end.map(drop)),
        }
        unread.update_charge();
        if let Some(reader) = unread.reader.take() {
            reader.wake();
        }
        if unread.end.is_some() {
            return;
        }
    }
}
