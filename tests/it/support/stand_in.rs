//! The one mock server: for faults that a real server will not show on demand, and for servers that
//! cannot be had here, such as a kubelet, an OpenID provider or an HTTP proxy.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, Request, Response, Uri, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Incoming, server::conn, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::{TokioExecutor, TokioIo};
use reqwest::{Body, Url};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{cluster::Cluster, pki::Pair, process::free_port, space::Space, wait::eventually};

pub const TUNNEL_TAIL_BYTES: usize = 3 << 20;

/// What a stand-in does with a request, once it has read the body.
#[derive(Clone)]
pub enum Answer {
    /// Hands the request on to the real apiserver.
    Real,
    /// Hands the request on to this apiserver, unchanged.
    Other(Arc<Apiserver>),
    /// Hands the request on to this apiserver, as its administrator and with this target.
    Forward(Arc<Apiserver>, String),
    /// Sends this status and body.
    Text(u16, String),
    /// Sends a 307 to this URL.
    Redirect(String),
    /// Sends this, and then nothing more, with the response left open.
    Open(String),
    /// Sends this body, of a known length, some time after the headers.
    Late(String),
    /// Sends a body with no end, in pieces of this size.
    Endless(usize),
    /// Says nothing until the client gives up.
    Never,
    /// Breaks off with no response.
    Broken,
    /// Switches protocols and echoes. After a `.`, sends `TUNNEL_TAIL_BYTES` of `x` and closes.
    Echo,
    /// Grants a CONNECT, and joins the tunnel to this loopback port, whatever target was asked for.
    Tunnel(u16),
}

/// A request that a stand-in got. It is on record as soon as its head has come.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    /// The target as it was asked for: `HOST:PORT` in a CONNECT.
    pub uri: Uri,
    pub headers: HeaderMap,
    body: Arc<OnceLock<Bytes>>,
}

impl Seen {
    /// The body, or as much as came before it broke off. Waits for its end.
    #[track_caller]
    pub fn body(&self) -> &[u8] {
        eventually("the request's body ends", || self.body.get().is_some());
        self.body.get().unwrap()
    }

    /// The parameters of the query or, if there is none, of the form in the body.
    pub fn parameters(&self) -> HashMap<String, String> {
        let mut url = Url::parse("http://127.0.0.1").unwrap();
        url.set_query(Some(self.uri.query().unwrap_or_else(|| str::from_utf8(self.body()).unwrap())));
        url.query_pairs().into_owned().collect()
    }
}

/// A server on loopback that records each request, and answers it as a closure decides.
/// It stops, and its connections close, when it is dropped.
pub struct StandIn {
    pub port: u16,
    pub url: String,
    shared: Arc<Shared>,
    _running: DropGuard,
}

struct Shared {
    transport: Transport,
    apiserver: Option<Apiserver>,
    decide: Box<dyn Fn(&Parts) -> Answer + Send + Sync>,
    seen: Mutex<Vec<Seen>>,
}

enum Transport {
    Plain,
    Tls(TlsAcceptor),
    Silent,
}

/// The real server behind a stand-in.
pub struct Apiserver {
    client: reqwest::Client,
    /// For a request that names its user as a front proxy does.
    front_proxy: reqwest::Client,
    url: String,
}

impl StandIn {
    /// Starts one before `cluster`'s apiserver, with its certificate, speaking HTTP/2 and HTTP/1.1.
    pub fn start(cluster: &Cluster, decide: impl Fn(&Parts) -> Answer + Send + Sync + 'static) -> Self {
        Self::speaking(&["h2", "http/1.1"], cluster, decide)
    }

    /// Starts one as [`Self::start`] does, which offers only these ALPN `protocols`.
    pub fn speaking(
        protocols: &[&str],
        cluster: &Cluster,
        decide: impl Fn(&Parts) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::listen(Transport::tls(&cluster.server, protocols), Some(Apiserver::of(cluster)), decide)
    }

    /// Starts one that hands every request on to `cluster`'s apiserver, and shows another certificate.
    pub fn showing(pair: &Pair, cluster: &Cluster) -> Self {
        Self::listen(Transport::tls(pair, &["h2", "http/1.1"]), Some(Apiserver::of(cluster)), |_| {
            Answer::Real
        })
    }

    /// Starts one that speaks HTTP/1.1 over TLS, with nothing behind it.
    pub fn https(pair: &Pair, decide: impl Fn(&Parts) -> Answer + Send + Sync + 'static) -> Self {
        Self::listen(Transport::tls(pair, &[]), None, decide)
    }

    /// Starts one that speaks HTTP/1.1 in the clear, with nothing behind it.
    pub fn plain(decide: impl Fn(&Parts) -> Answer + Send + Sync + 'static) -> Self {
        Self::listen(Transport::Plain, None, decide)
    }

    /// Starts an HTTP proxy whose every tunnel leads to the loopback `port`.
    pub fn connect_proxy(port: u16) -> Self {
        Self::plain(move |head| match head.method {
            Method::CONNECT => Answer::Tunnel(port),
            _ => Answer::Text(405, String::new()),
        })
    }

    /// Starts one that takes connections and never sends a byte, not even of a TLS handshake.
    pub fn silent() -> Self {
        Self::listen(Transport::Silent, None, |_| Answer::Never)
    }

    fn listen(
        transport: Transport,
        apiserver: Option<Apiserver>,
        decide: impl Fn(&Parts) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let port = free_port();
        let scheme = if matches!(transport, Transport::Tls(_)) { "https" } else { "http" };
        let shared =
            Arc::new(Shared { transport, apiserver, decide: Box::new(decide), seen: Mutex::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        let stop = CancellationToken::new();
        let serving = stop.clone().run_until_cancelled_owned(accept(listener, shared.clone()));
        std::thread::spawn(move || runtime.block_on(serving));
        Self { port, url: format!("{scheme}://127.0.0.1:{port}"), shared, _running: stop.drop_guard() }
    }

    /// Settings that put this between the proxy and the apiserver.
    pub fn as_upstream(&self, cluster: &Cluster) -> Value {
        json!({"upstream": {"kubeconfig": cluster.kubeconfig(self.port, json!({"token": Cluster::PROXY}))}})
    }

    /// Makes this the kubelet of a pod named `box`.
    pub fn as_kubelet(&self, space: &Space) {
        space.add_pod(self.port);
    }

    /// The requests so far.
    pub fn requests(&self) -> Vec<Seen> {
        self.shared.seen.lock().unwrap().clone()
    }

    /// The requests so far whose target holds `text`.
    pub fn seen(&self, text: &str) -> Vec<Seen> {
        self.requests().into_iter().filter(|request| request.uri.to_string().contains(text)).collect()
    }

    /// The `HOST:PORT` of each CONNECT so far.
    pub fn connect_targets(&self) -> Vec<String> {
        let connects = self.requests().into_iter().filter(|request| request.method == Method::CONNECT);
        connects.map(|request| request.uri.to_string()).collect()
    }
}

impl Transport {
    fn tls(pair: &Pair, protocols: &[&str]) -> Self {
        let mut config = pair.server_config();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        Self::Tls(Arc::new(config).into())
    }
}

impl Apiserver {
    pub fn of(cluster: &Cluster) -> Self {
        Self::at(cluster, cluster.port)
    }

    /// The one of a cluster's apiservers that listens on `port`.
    pub fn at(cluster: &Cluster, port: u16) -> Self {
        let [client, front_proxy] = [None, Some(&cluster.front_proxy)].map(|identity| {
            reqwest::Client::builder()
                .no_proxy()
                .tls_backend_preconfigured(cluster.ca.client_config(identity))
                .build()
                .unwrap()
        });
        Self { client, front_proxy, url: format!("https://127.0.0.1:{port}") }
    }

    async fn forward(&self, head: Parts, body: Bytes) -> io::Result<Response<Body>> {
        let url = format!("{}{}", self.url, head.uri.path_and_query().unwrap());
        let client =
            if head.headers.contains_key("x-remote-user") { &self.front_proxy } else { &self.client };
        let request = client.request(head.method, url).headers(head.headers).body(body);
        request.send().await.map(Response::from).map_err(io::Error::other)
    }
}

pub fn is_watch(head: &Parts) -> bool {
    head.uri.query().is_some_and(|query| query.contains("watch=true"))
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    while let Ok((tcp, _)) = listener.accept().await {
        tokio::spawn(serve(tcp, shared.clone()));
    }
}

async fn serve(mut tcp: TcpStream, shared: Arc<Shared>) -> io::Result<()> {
    match &shared.transport {
        Transport::Plain => serve_http1(tcp, shared).await,
        Transport::Tls(acceptor) => {
            let tls = acceptor.accept(tcp).await?;
            match tls.get_ref().1.alpn_protocol() {
                Some(b"h2") => serve_http2(tls, shared).await,
                _ => serve_http1(tls, shared).await,
            }
        }
        Transport::Silent => tokio::io::copy(&mut tcp, &mut tokio::io::sink()).await.map(drop),
    }
}

async fn serve_http1(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let service = service_fn(move |request| answer(request, shared.clone()));
    let connection = conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    connection.with_upgrades().await.map_err(io::Error::other)
}

async fn serve_http2(stream: impl AsyncRead + AsyncWrite + Unpin, shared: Arc<Shared>) -> io::Result<()> {
    let service = service_fn(move |request| answer(request, shared.clone()));
    let builder = conn::http2::Builder::new(TokioExecutor::new());
    builder.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

async fn answer(mut request: Request<Incoming>, shared: Arc<Shared>) -> io::Result<Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, incoming) = request.into_parts();
    let seen = Seen {
        method: head.method.clone(),
        uri: head.uri.clone(),
        headers: head.headers.clone(),
        body: Arc::default(),
    };
    shared.seen.lock().unwrap().push(seen.clone());
    let decision = (shared.decide)(&head);
    // A task of its own, since hyper drops this one when the client breaks off.
    let body = tokio::spawn(record_body(incoming, seen)).await??;
    let frame = |bytes: Bytes| io::Result::Ok(Frame::data(bytes));
    let response = Response::builder();
    let response = match decision {
        Answer::Real => {
            let apiserver = shared.apiserver.as_ref().expect("no apiserver is behind this stand-in");
            return apiserver.forward(head, body).await;
        }
        Answer::Other(apiserver) => return apiserver.forward(head, body).await,
        Answer::Forward(apiserver, target) => {
            let mut head = head;
            head.uri = target.parse().unwrap();
            head.headers.insert("authorization", format!("Bearer {}", Cluster::ADMIN).parse().unwrap());
            return apiserver.forward(head, body).await;
        }
        Answer::Text(status, text) if text.starts_with('{') => {
            response.status(status).header("content-type", "application/json").body(text.into())
        }
        Answer::Text(status, text) => response.status(status).body(text.into()),
        Answer::Redirect(location) => response.status(307).header("location", location).body("".into()),
        Answer::Open(text) => {
            let frames = stream::iter([frame(text.into())]).chain(stream::pending());
            response.body(Body::wrap(StreamBody::new(frames)))
        }
        Answer::Late(text) => {
            let response = response.header("content-length", text.len());
            let late = stream::once(tokio::time::sleep(Duration::from_millis(200)))
                .map(move |()| frame(text.clone().into()));
            response.body(Body::wrap(StreamBody::new(late)))
        }
        Answer::Endless(size) => {
            let frames = stream::repeat(Bytes::from(vec![b'x'; size])).map(frame);
            response.body(Body::wrap(StreamBody::new(frames)))
        }
        Answer::Never => std::future::pending().await,
        Answer::Broken => return Err(io::Error::other("broken on purpose")),
        Answer::Echo => {
            tokio::spawn(echo(upgrade));
            response.status(101).header("connection", "Upgrade").header("upgrade", "SPDY/3.1").body("".into())
        }
        Answer::Tunnel(port) => {
            tokio::spawn(join(upgrade, TcpStream::connect(("127.0.0.1", port)).await?));
            response.body("".into())
        }
    };
    Ok(response.unwrap())
}

/// Reads a body into `seen`. One that breaks off is an error, so that it never passes for a whole one.
async fn record_body(mut incoming: Incoming, seen: Seen) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    let end = loop {
        match incoming.frame().await {
            Some(Ok(frame)) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Some(Err(error)) => break Err(io::Error::other(error)),
            None => break Ok(()),
        }
    };
    let body = seen.body.get_or_init(|| bytes.into());
    end.map(|()| body.clone())
}

async fn echo(upgrade: OnUpgrade) -> io::Result<()> {
    let mut tunnel = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
    loop {
        match tunnel.read_u8().await? {
            b'.' => break,
            byte => tunnel.write_u8(byte).await?,
        }
        tunnel.flush().await?;
    }
    tunnel.write_all(&vec![b'x'; TUNNEL_TAIL_BYTES]).await?;
    tunnel.shutdown().await
}

async fn join(upgrade: OnUpgrade, mut server: TcpStream) -> io::Result<()> {
    let mut client = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
