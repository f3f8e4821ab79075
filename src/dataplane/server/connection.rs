//! Serving one caller's connection, from the TLS handshake until it closes.

use std::{
    convert::Infallible,
    future::poll_fn,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::TryFutureExt;
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};
use tower::Service;
use tracing::{Instrument, debug, debug_span};

use super::{
    buffer_accounting::{BufferAccounting, MAX_HTTP2_STREAMS},
    cork::Corked,
    handshake::{Handshake, Transport},
    listener::ConnectionErrors,
    socket::{HalfCloseStream, Socket},
    timeouts::{Activity, Timeouts, supervise},
};
use crate::{
    common::config::Limits,
    dataplane::proxy::{Crowded, MAX_HEADER_LINES, ResponseBody, Worker, pipeline},
    net::{
        budget::{Admission, costs},
        request::Peer,
        tls::{ALPN_HTTP2, PeerCertificate},
    },
};

/// The most data that hyper buffers for one HTTP/2 stream whose reader has stalled.
const SEND_BUFFER_BYTES: usize = 128 << 10;
const UPLOAD_WINDOW: u32 = 256 << 10;
/// How many requests a client may cancel before hyper has accepted them. This is more than one poll can read.
const MAX_EARLY_RESETS: usize = 2000;

pub(super) struct Accepted {
    pub address: SocketAddr,
    pub admission: Admission,
    pub worker: Arc<Worker>,
    pub shutdown: Arc<Shutdown>,
    pub errors: ConnectionErrors,
    pub permit: TaskTrackerToken,
}

impl Accepted {
    pub(super) async fn serve(self, stream: TcpStream) {
        let span = debug_span!("connection", source = %self.address);
        let account = self.admission.account.clone();
        let errors = self.errors.clone();
        let _socket = account.charge(costs::SOCKET);
        let served = async {
            if let Some((tls, peer, limits)) = Box::pin(self.shake_hands(stream)).await {
                Box::pin(self.serve_http(tls, Arc::new(peer), &limits)).await;
            }
        };
        if account.unless_evicted(served).instrument(span).await.is_none() {
            errors.count("over_limit");
        }
    }

    async fn shake_hands(
        &self,
        stream: TcpStream,
    ) -> Option<(Box<TlsStream<impl Transport + use<>>>, Peer, Limits)> {
        let (tls, limits, expects_proxy_header) = {
            let snapshot = self.worker.proxy.snapshot();
            (
                snapshot.tls.clone(),
                snapshot.limits.clone(),
                snapshot.proxy_protocol.is_spoken_by(self.address.ip()),
            )
        };
        let account = &self.admission.account;
        let mut handshake =
            Handshake { address: self.address, expects_proxy_header, account, errors: &self.errors };
        let stream = handshake.run(stream, &tls, limits.handshake_timeout).await?;
        let certificate = PeerCertificate::new(stream.get_ref().1.peer_certificates(), &tls.clients);
        Some((stream, Peer::new(handshake.address, certificate, account.clone()), limits))
    }

    async fn serve_http(self, tls: Box<TlsStream<impl Transport>>, peer: Arc<Peer>, limits: &Limits) {
        let is_http2 = tls.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
        let activity = Arc::new(Activity::default());
        let shown = if peer.certificate.was_shown() { "true" } else { "false" };
        let chain = peer.account.charge(peer.certificate.bytes());
        let guards =
            (self.permit, self.admission, chain, self.worker.proxy.metrics.open_connections.open(shown));
        // hyper's own 431 has no body, so hyper's limit is set above the proxy's.
        let max_head = limits.max_header_bytes * 2;
        let accounting =
            Arc::new(Mutex::new(BufferAccounting::new(is_http2, peer.clone(), activity.clone(), max_head)));
        let socket = Socket::new(tls, accounting.clone(), guards);
        let connection = Arc::new(CallerConnection {
            worker: self.worker,
            peer,
            activity,
            shutdown: self.shutdown,
            login_deadline: Instant::now() + limits.header_timeout,
            grace: limits.header_timeout,
        });
        let pipeline = pipeline(connection.worker.clone(), connection.peer.clone());
        let service = service_fn(|request| connection.call(pipeline.clone(), request));
        let timeouts = || {
            let idle = if connection.peer.account.is_authenticated() {
                limits.idle_timeout
            } else {
                limits.idle_timeout.min(limits.header_timeout)
            };
            Timeouts { header: limits.header_timeout, idle }
        };
        let activity = &connection.activity;
        let draining = &connection.shutdown.draining;
        // Both branches are boxed, so that a connection holds the state of only its own protocol.
        let finished = if is_http2 {
            let mut http = http2::Builder::new(TokioExecutor::new());
            http.max_concurrent_streams(MAX_HTTP2_STREAMS).max_header_list_size(max_head as u32);
            http.initial_stream_window_size(UPLOAD_WINDOW).initial_connection_window_size(UPLOAD_WINDOW * 16);
            http.max_send_buf_size(SEND_BUFFER_BYTES).max_pending_accept_reset_streams(MAX_EARLY_RESETS);
            let cork = Corked::new(socket);
            let mut http = Box::pin(http.serve_connection(TokioIo::new(cork.clone()), service));
            let served =
                supervise(http.as_mut(), http2::Connection::graceful_shutdown, activity, timeouts, draining);
            let Ok(finished) =
                metered(cork.flushing(served, &connection.peer.continue_signal), &accounting).await
            else {
                return;
            };
            finished
        } else {
            let mut http = http1::Builder::new();
            http.max_headers(MAX_HEADER_LINES).max_buf_size(max_head).header_read_timeout(None);
            let socket = TokioIo::new(HalfCloseStream::new(socket, activity.clone()));
            let mut http = Box::pin(http.serve_connection(socket, service).with_upgrades());
            let close = http1::UpgradeableConnection::graceful_shutdown;
            metered(supervise(http.as_mut(), close, activity, timeouts, draining), &accounting).await
        };
        match finished {
            Ok(Ok(())) => {}
            Ok(Err(error)) if error.is_parse() => self.errors.count("bad_http"),
            Ok(Err(error)) => debug!(%error, "a connection broke"),
            Err(timed_out) => self.errors.count(timed_out),
        }
    }
}

/// Runs `connection`, and updates the charge for its buffers after each poll.
async fn metered<F: Future>(connection: F, accounting: &Mutex<BufferAccounting>) -> F::Output {
    let mut connection = pin!(connection);
    poll_fn(|cx| {
        let polled = connection.as_mut().poll(cx);
        accounting.lock().end_turn();
        polled
    })
    .await
}

struct CallerConnection {
    worker: Arc<Worker>,
    peer: Arc<Peer>,
    activity: Arc<Activity>,
    shutdown: Arc<Shutdown>,
    /// The time after which an unauthenticated connection is asked to close. It is evicted if it ignores that
    /// for twice `grace`.
    login_deadline: Instant,
    grace: Duration,
}

impl CallerConnection {
    fn has_outstayed(&self) -> bool {
        if self.peer.account.is_authenticated() {
            return false;
        }
        let overdue = Instant::now().checked_duration_since(self.login_deadline);
        if overdue.is_some_and(|overdue| overdue > 2 * self.grace) {
            self.peer.account.evict();
        }
        overdue.is_some()
    }

    fn call<S>(
        &self,
        mut pipeline: S,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<ResponseBody>, Infallible>> + use<S>
    where
        S: Service<Request<Incoming>, Response = Response<ResponseBody>, Error = Infallible>,
    {
        let busy = self.activity.begin();
        let is_http1 = request.version() < Version::HTTP_2;
        let has_outstayed = self.has_outstayed();
        let is_last = self.worker.proxy.wants_new_handshake(&self.peer)
            || (is_http1 && self.shutdown.is_announced.load(Relaxed));
        if is_last && !is_http1 {
            self.activity.retire();
        }
        let unauthenticated = (!self.peer.account.is_authenticated()).then(|| self.peer.account.clone());
        pipeline.call(request).map_ok(move |mut response| {
            busy.answered();
            let is_unwelcome = unauthenticated.is_some_and(|account| !account.is_authenticated())
                && (has_outstayed || response.extensions().get::<Crowded>().is_some());
            if is_unwelcome && !is_http1 {
                busy.retire();
            }
            if (is_last || is_unwelcome) && is_http1 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            // Only a stream keeps the connection busy. A client that does not read a small response, or the
            // end of a stream, counts as idle.
            response.body().keep_while_streaming(busy);
            response
        })
    }
}

/// The progress of the shutdown.
#[derive(Default)]
pub(super) struct Shutdown {
    pub is_announced: AtomicBool,
    pub draining: CancellationToken,
}
