//! The pool of HTTP/1.1 connections. A connection carries one request at a time, so a stalled reader delays
//! no other request.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderValue, Request, Response, header};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{body::OutboundBody, error::SendError, probe::ConnectionProbe};
use crate::net::{budget::costs, outbound::Dialer};

/// The memory that idle connections may hold. This allows about 150 connections, or fewer if they have
/// carried large responses.
const MAX_IDLE_BYTES: usize = 4 << 20;
const TLS_BUFFER_BYTES: usize = 40 << 10;
const MAX_RESPONSE_HEADERS: usize = 1024;

/// The maximum size of a connection's read buffer. It bounds the memory of one stalled response, and also the
/// size of the response's headers.
#[derive(Clone, Copy, Default)]
pub enum Buffers {
    #[default]
    Large,
    /// A small buffer, for a connection that carries one list and then an idle watch. A fleet has thousands
    /// of these.
    Small,
}

impl Buffers {
    fn max_bytes(self) -> usize {
        match self {
            Self::Large => 128 << 10,
            Self::Small => 16 << 10,
        }
    }

    /// Returns how many connections may be idle. A fleet's peak memory is mostly the connections that a burst of
    /// writes leaves in each cluster's pool.
    fn max_idle(self) -> usize {
        match self {
            Self::Large => usize::MAX,
            Self::Small => 6,
        }
    }

    /// Returns how long an idle connection is kept. This is far below the apiserver's 90 s and most load balancers'
    /// 60 s, so that the proxy closes first.
    fn idle_timeout(self) -> Duration {
        match self {
            Self::Large => Duration::from_secs(20),
            Self::Small => Duration::from_secs(5),
        }
    }
}

type Idle = Mutex<Vec<IdleConnection>>;

struct IdleConnection {
    sender: SendRequest<OutboundBody>,
    until: Instant,
    /// The size of the connection's buffers, which never shrink.
    footprint: usize,
}

impl IdleConnection {
    fn is_usable(&self, now: Instant) -> bool {
        !self.sender.is_closed() && now < self.until
    }
}

/// A response body and the connection that carries it.
pub struct Http1Body {
    pub body: hyper::body::Incoming,
    connection: Checkout,
}

impl Http1Body {
    /// Records the size of a body chunk, because hyper grows its buffer according to what it has read.
    pub fn carried(&mut self, bytes: usize) {
        // The estimate covers one chunk that is read ahead, a buffer of twice that size, and the TLS buffers.
        let buffers = 3 * bytes + (4 * bytes).min(TLS_BUFFER_BYTES);
        self.connection.footprint = self.connection.footprint.max(costs::UPSTREAM_CONNECTION + buffers);
    }

    pub fn footprint(&self) -> usize {
        self.connection.footprint
    }
}

pub struct Http1 {
    idle: Arc<Idle>,
    dials: Arc<AtomicUsize>,
    buffers: Buffers,
    probe: ConnectionProbe,
}

impl Http1 {
    /// Creates an empty pool, which counts the connections that it opens in `dials`.
    pub fn new(dials: Arc<AtomicUsize>, buffers: Buffers, probe: ConnectionProbe) -> Self {
        let idle = Arc::default();
        tokio::spawn(close_when_unused(Arc::downgrade(&idle), buffers.idle_timeout()));
        Self { idle, dials, buffers, probe }
    }

    /// Sends `head` with `body`. A streamed body is taken only once there is a connection, so that the request
    /// can still be sent in another way if the connection fails its probe.
    pub async fn send(
        &self,
        dialer: &Dialer,
        head: Request<()>,
        body: &mut OutboundBody,
        may_reuse: bool,
    ) -> Result<Response<Http1Body>, SendError> {
        let (mut sender, mut footprint) = match may_reuse.then(|| self.take_idle()).flatten() {
            Some(idle) => (idle.sender, idle.footprint),
            None => (self.connect_for(dialer, &head).await?, costs::UPSTREAM_CONNECTION),
        };
        footprint = footprint.max(costs::UPSTREAM_CONNECTION + write_buffers(&head));
        let response = exchange(&mut sender, head.map(|()| body.for_attempt())).await?;
        let (pool, buffers) = (Arc::downgrade(&self.idle), self.buffers);
        let connection = Checkout { sender: Some(sender), footprint, pool, buffers };
        Ok(response.map(|body| Http1Body { body, connection }))
    }

    pub async fn send_upgrade(
        &self,
        dialer: &Dialer,
        head: Request<()>,
        body: &mut OutboundBody,
    ) -> Result<Response<Http1Body>, SendError> {
        let mut sender = self.connect_for(dialer, &head).await?;
        let response = exchange(&mut sender, head.map(|()| body.for_attempt())).await?;
        let connection = Checkout {
            sender: None,
            footprint: costs::UPSTREAM_CONNECTION,
            pool: Weak::new(),
            buffers: self.buffers,
        };
        Ok(response.map(|body| Http1Body { body, connection }))
    }

    async fn connect_for(
        &self,
        dialer: &Dialer,
        head: &Request<()>,
    ) -> Result<SendRequest<OutboundBody>, SendError> {
        self.connect_and_probe(dialer, head.headers().get(header::AUTHORIZATION)).await
    }

    pub async fn connect_and_probe(
        &self,
        dialer: &Dialer,
        authorization: Option<&HeaderValue>,
    ) -> Result<SendRequest<OutboundBody>, SendError> {
        self.dials.fetch_add(1, Relaxed);
        let mut sender = connect(dialer, self.buffers).await?;
        self.probe
            .verify(&dialer.endpoint, authorization, async |mut head, path, body| {
                *head.uri_mut() = path.into();
                head.headers_mut().insert(header::HOST, dialer.endpoint.host_header.clone());
                exchange(&mut sender, head.map(|()| OutboundBody::Whole(body))).await
            })
            .await?;
        sender.ready().await.map_err(|error| SendError::Connect(error.into()))?;
        Ok(sender)
    }

    fn take_idle(&self) -> Option<IdleConnection> {
        let mut idle = self.idle.lock();
        let now = Instant::now();
        idle.retain(|idle| idle.is_usable(now));
        let newest = idle.iter().rposition(|idle| idle.sender.is_ready())?;
        Some(idle.remove(newest))
    }
}

/// Periodically closes expired idle connections, so that they close even if no request arrives. Returns when
/// the pool is dropped.
async fn close_when_unused(pool: Weak<Idle>, interval: Duration) {
    loop {
        sleep(interval).await;
        let Some(idle) = pool.upgrade() else { return };
        let now = Instant::now();
        idle.lock().retain(|idle| idle.is_usable(now));
    }
}

/// Returns how much writing `request` grows hyper's buffer beyond its initial size.
fn write_buffers(request: &Request<()>) -> usize {
    const FIRST_SIZE: usize = 8 << 10;
    (2 * (costs::headers(request.headers())
        + request.uri().path_and_query().map_or(0, |target| target.as_str().len())))
    .saturating_sub(FIRST_SIZE)
}

async fn connect(dialer: &Dialer, buffers: Buffers) -> Result<SendRequest<OutboundBody>, SendError> {
    let link = TokioIo::new(dialer.http1().await.map_err(|error| SendError::Connect(error.into()))?);
    let handshake =
        Builder::new().max_buf_size(buffers.max_bytes()).max_headers(MAX_RESPONSE_HEADERS).handshake(link);
    let (sender, connection) = handshake.await.map_err(|error| SendError::Connect(error.into()))?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

async fn exchange(
    sender: &mut SendRequest<OutboundBody>,
    request: Request<OutboundBody>,
) -> Result<Response<hyper::body::Incoming>, SendError> {
    sender.try_send_request(request).await.map_err(|mut error| match error.take_message() {
        Some(_) => SendError::Unsent(error.into_error().into()),
        None => SendError::Broken(error.into_error().into()),
    })
}

/// A connection that is in use. It returns to the pool when the response body is dropped. If the body was not
/// read to the end, hyper closes the connection, and the pool never reuses it.
struct Checkout {
    sender: Option<SendRequest<OutboundBody>>,
    footprint: usize,
    pool: Weak<Idle>,
    buffers: Buffers,
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if let (Some(sender), Some(idle)) = (self.sender.take(), self.pool.upgrade()) {
            let mut idle = idle.lock();
            idle.retain(|idle| !idle.sender.is_closed());
            if idle.len() < self.buffers.max_idle()
                && idle.iter().map(|idle| idle.footprint).sum::<usize>() < MAX_IDLE_BYTES
            {
                idle.push(IdleConnection {
                    sender,
                    until: Instant::now() + self.buffers.idle_timeout(),
                    footprint: self.footprint,
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, time::timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_is_closed_though_no_further_request_comes() {
        let pool = Http1::new(Arc::default(), Buffers::Small, ConnectionProbe::default());
        let (near, mut far) = tokio::io::duplex(64);
        let (sender, connection) = Builder::new().handshake(TokioIo::new(near)).await.unwrap();
        tokio::spawn(connection);
        drop(Checkout {
            sender: Some(sender),
            footprint: 0,
            pool: Arc::downgrade(&pool.idle),
            buffers: Buffers::Small,
        });

        assert!(timeout(Buffers::Small.idle_timeout() / 2, far.read_u8()).await.is_err(), "it was not kept");
        let end = timeout(2 * Buffers::Small.idle_timeout(), far.read_u8()).await.expect("it is still open");
        assert_eq!(end.unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    }
}
