//! The admin port, which serves `/healthz`, `/readyz` and `/metrics`.
//!
//! The probes answer plain HTTP in every TLS mode, so that a pod's probes never have to change.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::{
    http1::{accept_until, answer_requests, await_speech, typed},
    listener::{ConnectionErrors, Listener, Opening},
    proxy_header,
};
use crate::{
    common::{
        config::{ProxyProtocol, Requirement},
        refusal::{Reason, Refusal},
        telemetry::{Health, ProcessMetrics, Scrape},
        util::text::printable,
    },
    net::{
        budget::{Account, Budget, Capacity},
        tls::{PeerCertificate, ServerTls},
    },
};

/// The admin port's limits. No connection authenticates here, so the oldest is always closed first and a new
/// probe is always accepted. Unauthenticated connections may use a quarter of the bytes.
const CAPACITY: Capacity = Capacity { connections: 768, streams: 0, bytes: 64 << 20 };
/// How long to wait for a handshake, for a request's headers, and for the next request.
const TIMEOUT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Default)]
pub struct AdminSettings {
    pub mode: Requirement,
    pub tls: Option<Arc<ServerTls>>,
    pub proxy_protocol: ProxyProtocol,
}

pub struct Admin {
    health: Box<dyn Health>,
    errors: ConnectionErrors,
    settings: ArcSwap<AdminSettings>,
    process: ProcessMetrics,
}

enum AdminTransport {
    Plain,
    Tls(Box<PeerCertificate>),
}

impl Admin {
    /// Starts serving on the current runtime. The port uses plain HTTP until [`Self::configure`] enables TLS.
    pub fn spawn(listener: Listener, health: impl Health) -> Arc<Self> {
        let admin = Arc::new(Self {
            health: Box::new(health),
            errors: listener.errors.clone(),
            settings: ArcSwap::default(),
            process: ProcessMetrics::starting_now(),
        });
        tokio::spawn(admin.clone().accept(listener));
        admin
    }

    pub fn configure(&self, settings: AdminSettings) {
        self.settings.store(Arc::new(settings));
    }

    async fn accept(self: Arc<Self>, listener: Listener) {
        let serve = |stream, peer, account| {
            let admin = self.clone();
            async move {
                if let Err(error) = admin.connection(stream, peer, account).await {
                    debug!(%peer, %error, "an admin connection failed");
                }
            }
        };
        // The token is never cancelled, because probes are answered until the process exits.
        accept_until(listener, &Budget::new("admin", CAPACITY), &CancellationToken::new(), serve).await;
    }

    async fn connection(&self, mut stream: TcpStream, peer: SocketAddr, account: Account) -> io::Result<()> {
        let settings = self.settings.load_full();
        if settings.proxy_protocol.is_spoken_by(peer.ip()) {
            tokio::time::timeout(TIMEOUT, skip_proxy_header(&mut stream)).await??;
        }
        let (is_tls, _buffers) = await_speech(&stream, &account, TIMEOUT).await?;
        let Some(tls) = settings.tls.as_ref().filter(|_| is_tls) else {
            self.serve(stream, AdminTransport::Plain).await;
            return Ok(());
        };
        let stream =
            tokio::time::timeout(TIMEOUT, TlsAcceptor::from(tls.config.clone()).accept(stream)).await??;
        let certificate = PeerCertificate::new(stream.get_ref().1.peer_certificates(), &tls.clients);
        self.serve(stream, AdminTransport::Tls(Box::new(certificate))).await;
        Ok(())
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin, transport: AdminTransport) {
        let answer = |request| {
            std::future::ready(self.route(&request, &transport).unwrap_or_else(|refusal| {
                let mut response = refusal.to_response();
                // Closing makes the next attempt do a new handshake under the current TLS settings.
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                response
            }))
        };
        answer_requests(stream, TIMEOUT, &CancellationToken::new(), answer).await;
    }

    fn route<B>(&self, request: &Request<B>, transport: &AdminTransport) -> Result<Response<Bytes>, Refusal> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Refusal::new(Reason::MethodNotAllowed, "the admin port takes only GET"));
        }
        match request.uri().path() {
            "/healthz" => Ok(typed(StatusCode::OK, "text/plain", "ok\n".into())),
            "/readyz" => Ok(self.readiness()),
            "/metrics" => self.may_scrape(transport).map(|()| self.metrics()),
            _ => Err(Refusal::new(Reason::NotFound, "the admin port serves /healthz, /readyz and /metrics")),
        }
    }

    fn readiness(&self) -> Response<Bytes> {
        let problems = self.health.problems();
        if problems.is_empty() {
            return typed(StatusCode::OK, "text/plain", "ok\n".into());
        }
        let lines = problems.iter().map(|problem| format!("not ready: {}\n", printable(problem)));
        typed(StatusCode::SERVICE_UNAVAILABLE, "text/plain; charset=utf-8", lines.collect())
    }

    fn may_scrape(&self, transport: &AdminTransport) -> Result<(), Refusal> {
        let settings = self.settings.load();
        let (Requirement::Required, Some(tls)) = (settings.mode, &settings.tls) else { return Ok(()) };
        let AdminTransport::Tls(certificate) = transport else {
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
        let mut scrape = Scrape::default();
        scrape.gauge("ready", "1 if /readyz answers 200", self.health.problems().is_empty());
        self.process.export(&mut scrape);
        self.errors.export(&mut scrape);
        self.health.export(&mut scrape);
        typed(StatusCode::OK, OPEN_METRICS, scrape.into_text())
    }
}

/// Skips a PROXY header if there is one. A load balancer sends the header to this port too, but kubelet, from
/// the same network, does not.
async fn skip_proxy_header(stream: &mut TcpStream) -> io::Result<()> {
    if Opening::of(stream).await? == Opening::ProxyHeader {
        proxy_header::read(stream).await.map_err(io::Error::other)?;
    }
    Ok(())
}
