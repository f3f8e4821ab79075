//! What the admin port and the webhook have in common: few connections, HTTP/1, and small answers.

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
use crate::budget::{Account, Admission, Budget, Charge, costs};

const MAX_HEAD_BYTES: usize = 32 << 10;
/// What a connection that has begun to speak may hold: a head or a TLS handshake, and one answer.
const CONNECTION_BYTES: usize = 3 * MAX_HEAD_BYTES;
/// How long the requests under way may take once `stop` is cancelled.
const CLOSING_TIME: Duration = Duration::from_secs(10);

/// Spawns `serve` for each connection. After `stop`, returns once they have all finished.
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
    // The next copy of the process may bind the same host port.
    drop(listener);
    connections.close();
    connections.wait().await;
}

/// Waits for the first byte, says whether it is TLS, and charges for the connection's buffers. A silent socket costs next to nothing.
pub(super) async fn await_speech(
    stream: &TcpStream,
    account: &Account,
    patience: Duration,
) -> io::Result<(bool, Charge)> {
    let is_tls = timeout(patience, Opening::of(stream)).await?? == Opening::Tls;
    Ok((is_tls, account.charge(CONNECTION_BYTES)))
}

/// Answers one connection's requests, until it is idle for `patience` or `stop` is cancelled.
pub(super) async fn answer_requests<F: Future<Output = Response<Bytes>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    patience: Duration,
    stop: &CancellationToken,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service =
        service_fn(|request| answer(request).map(|response| Ok::<_, Infallible>(response.map(Full::new))));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MAX_HEAD_BYTES);
    // Some probes close their own half once they have asked.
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
