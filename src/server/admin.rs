//! The admin port: `/healthz`, `/readyz` and `/metrics`.
//!
//! The probes answer plain HTTP in every TLS mode, so that a pod's probes never have to change.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::Semaphore,
};
use tokio_rustls::TlsAcceptor;
use tracing::debug;

use super::listener::{Listener, begins_with_tls};
use crate::{
    config::Requirement,
    refusal::{Reason, Refusal},
    telemetry::{Health, METRICS},
    tls::{PeerCertificate, ServerTls},
    util::text::printable,
};

const MAX_CONNECTIONS: usize = 1024;
/// For a handshake, for a request's headers, and between requests.
const PATIENCE: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Default)]
pub struct AdminTlsState {
    pub mode: Requirement,
    pub tls: Option<Arc<ServerTls>>,
}

pub struct Admin {
    health: Box<dyn Health>,
    registry: Registry,
    tls: ArcSwap<AdminTlsState>,
}

enum Transport {
    Plain,
    Tls(PeerCertificate),
}

impl Admin {
    /// Serves on the current runtime, in plain HTTP until [`Self::set_tls`] says otherwise.
    pub fn spawn(listener: Listener, registry: Registry, health: impl Health) -> Arc<Self> {
        let admin = Arc::new(Self { health: Box::new(health), registry, tls: ArcSwap::default() });
        tokio::spawn(admin.clone().accept(listener));
        admin
    }

    pub fn set_tls(&self, tls: AdminTlsState) {
        self.tls.store(Arc::new(tls));
    }

    async fn accept(self: Arc<Self>, listener: Listener) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let (stream, peer) = listener.accept().await;
            let Ok(permit) = room.clone().try_acquire_owned() else { continue };
            let admin = self.clone();
            tokio::spawn(async move {
                if let Err(error) = admin.connection(stream).await {
                    debug!(%peer, %error, "an admin connection failed");
                }
                drop(permit);
            });
        }
    }

    async fn connection(&self, stream: TcpStream) -> io::Result<()> {
        let is_tls = tokio::time::timeout(PATIENCE, begins_with_tls(&stream)).await??;
        let settings = self.tls.load_full();
        let Some(tls) = settings.tls.as_ref().filter(|_| is_tls) else {
            return self.serve(stream, Transport::Plain).await;
        };
        let stream =
            tokio::time::timeout(PATIENCE, TlsAcceptor::from(tls.config.clone()).accept(stream)).await??;
        let certificate = PeerCertificate::new(stream.get_ref().1.peer_certificates(), &tls.clients);
        self.serve(stream, Transport::Tls(certificate)).await
    }

    async fn serve(&self, io: impl AsyncRead + AsyncWrite + Unpin, transport: Transport) -> io::Result<()> {
        let service = service_fn(|request| {
            let response = self.route(&request, &transport).unwrap_or_else(|refusal| {
                let mut response = refusal.to_response();
                // The next attempt then has a handshake under the present rules.
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                response
            });
            std::future::ready(Ok::<_, Infallible>(response.map(Full::new)))
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
        http.serve_connection(TokioIo::new(io), service).await.map_err(io::Error::other)
    }

    fn route<B>(&self, request: &Request<B>, transport: &Transport) -> Result<Response<Bytes>, Refusal> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Refusal::new(Reason::MethodNotAllowed, "the admin port takes only GET"));
        }
        match request.uri().path() {
            "/healthz" => Ok(text(StatusCode::OK, "text/plain", "ok\n".into())),
            "/readyz" => Ok(self.readiness()),
            "/metrics" => self.may_scrape(transport).map(|()| self.metrics()),
            _ => Err(Refusal::new(Reason::NotFound, "the admin port serves /healthz, /readyz and /metrics")),
        }
    }

    fn readiness(&self) -> Response<Bytes> {
        let problems = self.health.problems();
        if problems.is_empty() {
            return text(StatusCode::OK, "text/plain", "ok\n".into());
        }
        let lines = problems.iter().map(|problem| format!("not ready: {}\n", printable(problem)));
        text(StatusCode::SERVICE_UNAVAILABLE, "text/plain; charset=utf-8", lines.collect())
    }

    fn may_scrape(&self, transport: &Transport) -> Result<(), Refusal> {
        let settings = self.tls.load();
        let (Requirement::Required, Some(tls)) = (settings.mode, &settings.tls) else { return Ok(()) };
        let Transport::Tls(certificate) = transport else {
            return Err(Refusal::new(Reason::Forbidden, "/metrics needs HTTPS: admin.tls.mode is required"));
        };
        let wants_certificate = tls.clients.requirement != Requirement::None;
        if wants_certificate
            && !matches!(certificate.check(&tls.clients, jiff::Timestamp::now()), Ok(Some(_)))
        {
            let message = "/metrics needs a valid client certificate from admin.tls.clientCAFile";
            return Err(Refusal::new(Reason::Forbidden, message));
        }
        Ok(())
    }

    fn metrics(&self) -> Response<Bytes> {
        self.health.update_gauges();
        METRICS.ready.set(self.health.problems().is_empty().into());
        let mut body = String::new();
        prometheus_client::encoding::text::encode(&mut body, &self.registry)
            .expect("a String takes any write");
        text(StatusCode::OK, OPEN_METRICS, body)
    }
}

fn text(status: StatusCode, content_type: &'static str, body: String) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
