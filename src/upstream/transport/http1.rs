//! HTTP/1.1 connections: one request at a time, so a stalled reader holds up nobody else.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::{Request, Response};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use super::{body::OutboundBody, error::SendError};
use crate::net::Dialer;

/// The most idle connections. It is above any steady concurrency, as one that is not kept costs a handshake.
const MAX_IDLE: usize = 256;
/// How long an idle connection is kept: far below the apiserver's 90 s and most load balancers' 60 s, so that
/// they never close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// The most that one stalled response holds, and so the limit on its headers too.
const MAX_BUFFER_BYTES: usize = 128 << 10;
const MAX_RESPONSE_HEADERS: usize = 1024;

type Idle = Mutex<Vec<(SendRequest<OutboundBody>, Instant)>>;

/// A response's body, and the connection that it comes over.
pub struct Http1Body {
    pub body: hyper::body::Incoming,
    _connection: Option<Checkout>,
}

pub struct Http1 {
    idle: Arc<Idle>,
    dials: Arc<AtomicUsize>,
}

impl Http1 {
    /// An empty pool, which counts each connection that it opens in `dials`.
    pub fn new(dials: Arc<AtomicUsize>) -> Self {
        Self { idle: Arc::default(), dials }
    }

    pub async fn send(
        &self,
        dialer: &Dialer,
        request: Request<OutboundBody>,
        may_reuse: bool,
    ) -> Result<Response<Http1Body>, SendError> {
        let mut sender = match may_reuse.then(|| self.take_idle()).flatten() {
            Some(sender) => sender,
            None => {
                self.dials.fetch_add(1, Relaxed);
                connect(dialer).await?
            }
        };
        let response = exchange(&mut sender, request).await?;
        let checkout = Checkout { sender: Some(sender), pool: Arc::downgrade(&self.idle) };
        Ok(response.map(|body| Http1Body { body, _connection: Some(checkout) }))
    }

    pub async fn send_upgrade(
        dialer: &Dialer,
        request: Request<OutboundBody>,
    ) -> Result<Response<Http1Body>, SendError> {
        let response = exchange(&mut connect(dialer).await?, request).await?;
        Ok(response.map(|body| Http1Body { body, _connection: None }))
    }

    fn take_idle(&self) -> Option<SendRequest<OutboundBody>> {
        let mut idle = self.idle.lock();
        let now = Instant::now();
        idle.retain(|(sender, since)| !sender.is_closed() && now - *since < IDLE_TIMEOUT);
        let newest = idle.iter().rposition(|(sender, _)| sender.is_ready())?;
        Some(idle.remove(newest).0)
    }
}

async fn connect(dialer: &Dialer) -> Result<SendRequest<OutboundBody>, SendError> {
    let link = TokioIo::new(dialer.http1().await.map_err(|error| SendError::Connect(error.into()))?);
    let handshake =
        Builder::new().max_buf_size(MAX_BUFFER_BYTES).max_headers(MAX_RESPONSE_HEADERS).handshake(link);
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

/// A connection in use. It goes back with the response's body. If that was not read to its end, hyper
/// closes the connection, and it is never seen as ready.
struct Checkout {
    sender: Option<SendRequest<OutboundBody>>,
    pool: Weak<Idle>,
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if let (Some(sender), Some(idle)) = (self.sender.take(), self.pool.upgrade()) {
            let mut idle = idle.lock();
            if idle.len() < MAX_IDLE {
                idle.push((sender, Instant::now()));
            }
        }
    }
}
