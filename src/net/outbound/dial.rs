//! Opening TCP and TLS connections to an endpoint.

use std::{io, sync::Arc, time::Duration};

use http::uri::Scheme;
use hyper_util::client::legacy::connect::{
    HttpConnector,
    proxy::{SocksV5, Tunnel},
};
use jiff::Timestamp;
use rustls::sign::CertifiedKey;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
    time::timeout_at,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tower::{BoxError, ServiceExt};

#[cfg(not(test))]
use self::connect_tcp as open_socket;
use super::endpoint::Endpoint;
#[cfg(test)]
use super::testing::open_socket;
use crate::net::tls::{ALPN_HTTP1, ALPN_HTTP2, pem::earliest_expiry};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The idle time before the first TCP keepalive probe. With three unanswered probes 5 s apart, a dead peer is
/// detected within 30 s even on an idle stream.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

const SHARED_READ_BYTES: usize = 64 << 10;

#[cfg(not(test))]
pub type OutboundSocket = TcpStream;
#[cfg(test)]
pub type OutboundSocket = tokio::io::DuplexStream;

pub type Link<S = OutboundSocket> = Either<TlsStream<S>, S>;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error(transparent)]
    Tcp(BoxError),
    #[error("connecting timed out: no answer within {CONNECT_TIMEOUT:?}")]
    TcpTimeout,
    #[error(transparent)]
    Tls(io::Error),
    #[error(
        "connecting timed out: the server accepts connections, but did not finish the TLS handshake within {CONNECT_TIMEOUT:?}"
    )]
    TlsTimeout,
}

/// A factory of connections that all present the same client certificate, or none.
pub struct Dialer {
    pub endpoint: Arc<Endpoint>,
    pub certificate_expiry: Option<Timestamp>,
    http1: TlsConnector,
    http2: TlsConnector,
}

impl Dialer {
    pub fn new(endpoint: &Arc<Endpoint>, identity: Option<Arc<CertifiedKey>>) -> Arc<Self> {
        let certificate_expiry = identity.as_ref().map(|identity| earliest_expiry(&identity.cert));
        let config = endpoint.trust.config(identity);
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
            TlsConnector::from(Arc::new(config))
        };
        let http1 = offering(&[ALPN_HTTP1]);
        let http2 = offering(&[ALPN_HTTP2, ALPN_HTTP1]);
        Arc::new(Self { endpoint: endpoint.clone(), certificate_expiry, http1, http2 })
    }

    pub async fn http1(&self) -> Result<Link, DialError> {
        self.connect(&self.http1, |tcp| tcp).await
    }

    /// Opens a connection for HTTP/2, or returns `None` if the server does not negotiate HTTP/2.
    pub async fn http2(&self) -> Result<Option<TlsStream<BufReader<OutboundSocket>>>, DialError> {
        // Without this buffer, rustls reads 4 KiB at a time.
        Ok(match self.connect(&self.http2, |tcp| BufReader::with_capacity(SHARED_READ_BYTES, tcp)).await? {
            Either::Left(tls) if tls.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2) => Some(tls),
            _ => None,
        })
    }

    async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        tls: &TlsConnector,
        wrap: fn(OutboundSocket) -> S,
    ) -> Result<Link<S>, DialError> {
        let deadline = tokio::time::Instant::now() + CONNECT_TIMEOUT;
        let tcp =
            timeout_at(deadline, open_socket(&self.endpoint)).await.map_err(|_| DialError::TcpTimeout)?;
        let tcp = wrap(tcp.map_err(DialError::Tcp)?);
        if !self.endpoint.is_tls() {
            return Ok(Either::Right(tcp));
        }
        let handshake = tls.connect(self.endpoint.server_name.clone(), tcp);
        let stream = timeout_at(deadline, handshake).await.map_err(|_| DialError::TlsTimeout)?;
        let stream = stream.map_err(DialError::Tls)?;
        self.endpoint
            .trust
            .check_resumed(stream.get_ref().1)
            .map_err(|verify_error| DialError::Tls(io::Error::other(verify_error)))?;
        Ok(Either::Left(stream))
    }
}

/// Opens a TCP connection, through the endpoint's proxy if one is configured.
pub async fn connect_tcp(endpoint: &Endpoint) -> Result<TcpStream, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE_AFTER));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(3));
    let stream = match &endpoint.proxy {
        None => tcp.oneshot(endpoint.root()).await?,
        Some(proxy) if proxy.uri().scheme() == Some(&Scheme::HTTP) => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            if let Some(authorization) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(authorization.clone());
            }
            tunnel.oneshot(endpoint.root()).await?
        }
        Some(proxy) => {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            socks.oneshot(endpoint.root()).await?
        }
    };
    Ok(stream.into_inner())
}
