//! An HTTPS server for unit tests that is reached through memory instead of TCP.
//!
//! With real sockets, a paused tokio clock would jump ahead whenever a test waited for the network.

use std::{
    cell::RefCell,
    collections::HashMap,
    convert::Infallible,
    io,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::{body::Incoming, server::conn, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivatePkcs8KeyDer};
use tokio::io::DuplexStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::endpoint::Endpoint;
use crate::net::tls::{ALPN_HTTP2, client::Trust};

pub type InMemoryBody = UnsyncBoxBody<Bytes, Infallible>;
/// A function that answers a request. Returning an error closes the connection or resets the stream.
type Handler =
    dyn Fn(Request<Incoming>) -> BoxFuture<'static, io::Result<Response<InMemoryBody>>> + Send + Sync;

thread_local! {
    /// The servers of the test that runs on this thread, by host name.
    static SERVERS: RefCell<HashMap<String, Weak<InMemoryServer>>> = RefCell::default();
}

pub struct InMemoryServer {
    pub url: String,
    pub refuses_connections: AtomicBool,
    tls: TlsAcceptor,
    handler: Arc<Handler>,
    connections: Mutex<Vec<AbortOnDropHandle<()>>>,
}

impl InMemoryServer {
    /// Starts a server that offers the ALPN `protocols`. The server stops when the result is dropped.
    pub fn start<F>(
        protocols: &[&[u8]],
        handler: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    ) -> Arc<Self>
    where
        F: Future<Output = io::Result<Response<InMemoryBody>>> + Send + 'static,
    {
        let host = format!("server-{}.test", SERVERS.with_borrow(HashMap::len));
        let pair = rcgen::generate_simple_self_signed([host.clone()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(pair.signing_key.serialize_der());
        let mut tls = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![pair.cert.into()], key.into())
            .unwrap();
        tls.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        let server = Arc::new(Self {
            url: format!("https://{host}"),
            refuses_connections: AtomicBool::new(false),
            tls: Arc::new(tls).into(),
            handler: Arc::new(move |request| handler(request).boxed()),
            connections: Mutex::default(),
        });
        SERVERS.with_borrow_mut(|servers| servers.insert(host, Arc::downgrade(&server)));
        server
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::new(&self.url, None, None, Trust::Anyone).unwrap()
    }

    pub fn accepted(&self) -> usize {
        self.connections.lock().len()
    }

    pub fn open_connections(&self) -> usize {
        self.connections.lock().iter().filter(|task| !task.is_finished()).count()
    }

    pub fn close_connections(&self) {
        self.connections.lock().iter().for_each(AbortOnDropHandle::abort);
    }

    fn accept(&self, socket: DuplexStream) {
        let (handshake, handler) = (self.tls.accept(socket), self.handler.clone());
        let task = tokio::spawn(async move {
            let Ok(tls) = handshake.await else { return };
            let service = service_fn(move |request| handler(request));
            let _ = if tls.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2) {
                conn::http2::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(tls), service)
                    .await
            } else {
                conn::http1::Builder::new().serve_connection(TokioIo::new(tls), service).await
            };
        });
        self.connections.lock().push(AbortOnDropHandle::new(task));
    }
}

/// Connects to the server that the endpoint names.
pub async fn open_socket(endpoint: &Endpoint) -> Result<DuplexStream, BoxError> {
    let server = SERVERS.with_borrow(|servers| servers.get(&*endpoint.server_name.to_str())?.upgrade());
    let server = server.filter(|server| !server.refuses_connections.load(Relaxed));
    let (ours, theirs) = tokio::io::duplex(64 << 10);
    server.ok_or(io::Error::from(io::ErrorKind::ConnectionRefused))?.accept(theirs);
    Ok(ours)
}
