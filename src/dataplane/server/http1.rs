//! The small HTTP/1 server that the admin port and the webhook share.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::debug;

use super::listener::{Listener, Opening};
use crate::net::budget::{Account, Admission, Budget, Charge, costs};

const MAX_HEAD_BYTES: usize = 32 << 10;
/// The charge for a connection that has sent data. It covers a request head or a TLS handshake, and one
/// response.
const CONNECTION_BYTES: usize = 3 * MAX_HEAD_BYTES;
/// How long the requests in flight may take after `stop` is cancelled.
const CLOSING_TIME: Duration = Duration::from_secs(10);

/// Spawns `serve` for each connection. After `stop` is cancelled, returns once all connections have finished.
pub(super) async fn accept_until<F: Future<Output = ()> + Send + 'static>(
    listener: Listener,
    budget: &Arc<Budget>,
    stop: &CancellationToken,
    serve: impl Fn(TcpStream, SocketAddr, Account) -> F,
) {
    let connections = TaskTracker::new();
    while let Some((stream, source)) = stop.run_until_cancelled(listener.accept()).await {
        let admission = Admission::new(budget);
        let errors = listener.errors.clone();
        let served = serve(stream, source, admission.account.clone());
        connections.spawn(async move {
            let _socket = admission.account.charge(costs::SOCKET);
            if admission.account.unless_evicted(served).await.is_none() {
                errors.count("over_limit");
            }
        });
        budget.keep_pace().await;
    }
    // The port is released early, because the next pod may need the same host port.
    drop(listener);
    connections.close();
    connections.wait().await;
}

/// Waits for the first byte, and returns whether it starts TLS, together with the charge for the connection's
/// buffers. A socket that sends nothing is not charged for buffers.
pub(super) async fn await_speech(
    stream: &TcpStream,
    account: &Account,
    time_limit: Duration,
) -> io::Result<(bool, Charge)> {
    let is_tls = timeout(time_limit, Opening::of(stream)).await?? == Opening::Tls;
    Ok((is_tls, account.charge(CONNECTION_BYTES)))
}

/// Serves one connection's requests until the connection has been idle for `time_limit` or `stop` is cancelled.
pub(super) async fn answer_requests<F: Future<Output = Response<Bytes>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    time_limit: Duration,
    stop: &CancellationToken,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service =
        service_fn(|request| answer(request).map(|response| Ok::<_, Infallible>(response.map(Full::new))));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(time_limit).max_buf_size(MAX_HEAD_BYTES);
    // Some probes shut down their sending side after the request.
    http.half_close(true);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    match stop.run_until_cancelled(connection.as_mut()).await {
        Some(Ok(())) => {}
        Some(Err(error)) => debug!(%error, "a connection broke"),
        None => {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(CLOSING_TIME, connection).await;
        }
    }
}

pub(super) fn typed(status: StatusCode, content_type: &'static str, body: String) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
