//! A TLS server for faults that a real apiserver will not show on demand, and for a kubelet.

use std::{
    io,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Incoming, server::conn, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use reqwest::Body;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{cluster::Cluster, process::free_port, space::Space};

pub const TUNNEL_TAIL_BYTES: usize = 3 << 20;

pub enum Answer {
    /// Hands the request on to the real apiserver.
    Real,
    Text(u16, String),
    /// Sends this, and then nothing more, with the response left open.
    Open(String),
    /// A body with no end, in pieces of this size.
    Endless(usize),
    Never,
    /// Breaks off with no response.
    Broken,
    /// Switches protocols and echoes. After a `.`, sends `TUNNEL_TAIL_BYTES` of `x` and closes.
    Echo,
}

struct Shared {
    decide: Box<dyn Fn(&Parts) -> Answer + Send + Sync>,
    seen: Mutex<Vec<Parts>>,
    real: reqwest::Client,
    real_url: String,
}

pub struct StandIn {
    pub port: u16,
    shared: Arc<Shared>,
    _running: DropGuard,
}

impl StandIn {
    pub fn start(cluster: &Cluster, decide: impl Fn(&Parts) -> Answer + Send + Sync + 'static) -> Self {
        Self::speaking(&["h2", "http/1.1"], cluster, decide)
    }

    pub fn speaking(
        protocols: &[&str],
        cluster: &Cluster,
        decide: impl Fn(&Parts) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let real =
            reqwest::Client::builder().no_proxy().tls_backend_preconfigured(cluster.ca.client_config(None));
        let (real, real_url) = (real.build().unwrap(), cluster.api.url.clone());
        let shared = Arc::new(Shared { decide: Box::new(decide), seen: Mutex::default(), real, real_url });
        let mut tls = Arc::unwrap_or_clone(cluster.server.server_config());
        tls.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        let (port, stop) = (free_port(), CancellationToken::new());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
        let serving =
            stop.clone().run_until_cancelled_owned(serve(listener, Arc::new(tls).into(), shared.clone()));
        std::thread::spawn(move || runtime.block_on(serving));
        Self { port, shared, _running: stop.drop_guard() }
    }

    /// Settings that put this between the proxy and the apiserver.
    pub fn as_upstream(&self, cluster: &Cluster) -> Value {
        json!({"upstream": {"kubeconfig": cluster.kubeconfig(self.port, json!({"token": Cluster::PROXY}))}})
    }

    /// Makes this the kubelet of a pod named `box`.
    pub fn as_kubelet(&self, space: &Space) {
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.port}},
        });
        space.cluster.post("/api/v1/nodes", json!({"metadata": {"name": space.name}, "status": status}));
        let spec = json!({"nodeName": space.name, "containers": [{"name": "box", "image": "none"}]});
        space.cluster.post(&space.core("pods"), json!({"metadata": {"name": "box"}, "spec": spec}));
    }

    /// The requests so far whose path and query hold `text`.
    pub fn seen(&self, text: &str) -> Vec<Parts> {
        self.shared
            .seen
            .lock()
            .unwrap()
            .iter()
            .filter(|head| head.uri.to_string().contains(text))
            .cloned()
            .collect()
    }
}

pub fn is_watch(head: &Parts) -> bool {
    head.uri.query().is_some_and(|query| query.contains("watch=true"))
}

async fn serve(listener: TcpListener, tls: tokio_rustls::TlsAcceptor, shared: Arc<Shared>) {
    while let Ok((tcp, _)) = listener.accept().await {
        let (tls, shared) = (tls.clone(), shared.clone());
        tokio::spawn(async move {
            let stream = tls.accept(tcp).await.ok()?;
            let service = service_fn(move |request| answer(request, shared.clone()));
            if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
                conn::http2::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await
                    .ok()
            } else {
                conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service)
                    .with_upgrades()
                    .await
                    .ok()
            }
        });
    }
}

async fn answer(mut request: Request<Incoming>, shared: Arc<Shared>) -> io::Result<Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    shared.seen.lock().unwrap().push(head.clone());
    let frame = |bytes: Bytes| io::Result::Ok(Frame::data(bytes));
    let response = match (shared.decide)(&head) {
        Answer::Real => {
            let url = format!("{}{}", shared.real_url, head.uri.path_and_query().unwrap());
            let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
            let request = shared.real.request(head.method, url).headers(head.headers).body(body);
            return request.send().await.map(Response::from).map_err(io::Error::other);
        }
        Answer::Text(status, text) => Response::builder().status(status).body(text.into()),
        Answer::Open(text) => {
            let frames = stream::iter([frame(text.into())]).chain(stream::pending());
            Response::builder().body(Body::wrap(StreamBody::new(frames)))
        }
        Answer::Endless(size) => {
            let frames = stream::repeat(Bytes::from(vec![b'x'; size])).map(frame);
            Response::builder().body(Body::wrap(StreamBody::new(frames)))
        }
        Answer::Never => std::future::pending().await,
        Answer::Broken => return Err(io::Error::other("broken on purpose")),
        Answer::Echo => {
            tokio::spawn(async { echo(TokioIo::new(upgrade.await.ok()?)).await.ok() });
            Response::builder()
                .status(101)
                .header("connection", "Upgrade")
                .header("upgrade", "SPDY/3.1")
                .body("".into())
        }
    };
    Ok(response.unwrap())
}

async fn echo(mut tunnel: TokioIo<hyper::upgrade::Upgraded>) -> io::Result<()> {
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
