//! Opening connections to the apiserver. Its address is fixed here, and no request has a say in it.

use std::{fmt, sync::Arc, time::Duration};

use http::{
    HeaderValue, Uri,
    uri::{Authority, PathAndQuery, Scheme},
};
use hyper_util::client::{
    legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    proxy::matcher::{Intercept, Matcher},
};
use jiff::Timestamp;
use rustls::{pki_types::ServerName, sign::CertifiedKey};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tower::{BoxError, ServiceExt};

use crate::{
    net::fetch::is_loopback_host,
    tls::{ALPN_HTTP1, ALPN_HTTP2, client::Trust, pem::earliest_expiry},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// With three unanswered probes 5 s apart, a dead peer is noticed in 30 s however quiet the stream.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);

const SHARED_READ_BYTES: usize = 64 << 10;

pub type Link<S = TcpStream> = Either<TlsStream<S>, S>;

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("the kubeconfig's server is not a URL of the form https://HOST[:PORT][/PATH]")]
    Server,
    #[error(
        "the kubeconfig's server is plain HTTP, which would expose the credential; it is taken on loopback only"
    )]
    Plaintext,
    #[error("{0:?} is not a name that a certificate can have")]
    ServerName(String),
    #[error("the proxy for the apiserver (proxy-url or HTTPS_PROXY) is not an http:// or socks5:// URL")]
    Proxy,
}

pub struct Endpoint {
    scheme: Scheme,
    authority: Authority,
    /// For an apiserver under a path, as Rancher serves them. Has no trailing slash.
    pub prefix: String,
    pub host_header: HeaderValue,
    server_name: ServerName<'static>,
    trust: Trust,
    proxy: Option<Intercept>,
}

impl Endpoint {
    pub fn new(cluster: &kube::config::Cluster, trust: Trust) -> Result<Self, AddressError> {
        let url: Uri =
            cluster.server.as_deref().unwrap_or_default().parse().map_err(|_| AddressError::Server)?;
        let authority = url.authority().filter(|authority| !authority.as_str().contains('@'));
        let authority = authority.ok_or(AddressError::Server)?.clone();
        let host = authority.host().trim_matches(['[', ']']);
        let is_loopback = is_loopback_host(host);
        let scheme = match url.scheme_str() {
            None | Some("https") => Scheme::HTTPS,
            Some("http") if is_loopback => Scheme::HTTP,
            Some("http") => return Err(AddressError::Plaintext),
            Some(_) => return Err(AddressError::Server),
        };
        let name = cluster.tls_server_name.as_deref().filter(|name| !name.is_empty()).unwrap_or(host);
        let mut endpoint = Self {
            prefix: url.path().trim_end_matches('/').to_owned(),
            host_header: authority.as_str().parse().map_err(|_| AddressError::Server)?,
            server_name: name.to_owned().try_into().map_err(|_| AddressError::ServerName(name.into()))?,
            scheme,
            authority,
            trust,
            proxy: None,
        };
        endpoint.proxy = match cluster.proxy_url.as_deref().filter(|url| !url.is_empty()) {
            Some(url) => Some(
                Matcher::builder().all(url).build().intercept(&endpoint.root()).ok_or(AddressError::Proxy)?,
            ),
            None if is_loopback => None,
            None => Matcher::from_env().intercept(&endpoint.root()),
        };
        match endpoint.proxy.as_ref().and_then(|proxy| proxy.uri().scheme_str()) {
            None | Some("http" | "socks5" | "socks5h") => Ok(endpoint),
            Some(_) => Err(AddressError::Proxy),
        }
    }

    pub fn url(&self, path: PathAndQuery) -> Uri {
        let mut parts = http::uri::Parts::default();
        parts.scheme = Some(self.scheme.clone());
        parts.authority = Some(self.authority.clone());
        parts.path_and_query = Some(path);
        Uri::from_parts(parts).expect("all three parts are there")
    }

    fn root(&self) -> Uri {
        self.url(PathAndQuery::from_static("/"))
    }

    async fn connect_tcp(&self) -> Result<TcpStream, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE_AFTER));
        tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        tcp.set_keepalive_retries(Some(3));
        let stream = match &self.proxy {
            None => tcp.oneshot(self.root()).await?,
            Some(proxy) if proxy.uri().scheme() == Some(&Scheme::HTTP) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                if let Some(authorization) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(authorization.clone());
                }
                tunnel.oneshot(self.root()).await?
            }
            Some(proxy) => {
                let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                socks.oneshot(self.root()).await?
            }
        };
        Ok(stream.into_inner())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.prefix)
    }
}

/// Opens connections that all show the same client certificate, or none.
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
        let (http1, http2) = (offering(&[ALPN_HTTP1]), offering(&[ALPN_HTTP2, ALPN_HTTP1]));
        Arc::new(Self { endpoint: endpoint.clone(), certificate_expiry, http1, http2 })
    }

    pub async fn http1(&self) -> Result<Link, BoxError> {
        self.connect(&self.http1, |tcp| tcp).await
    }

    /// `None` if the server does not speak HTTP/2.
    pub async fn http2(&self) -> Result<Option<TlsStream<BufReader<TcpStream>>>, BoxError> {
        // By itself, rustls reads 4 KiB at a time.
        Ok(match self.connect(&self.http2, |tcp| BufReader::with_capacity(SHARED_READ_BYTES, tcp)).await? {
            Either::Left(tls) if tls.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2) => Some(tls),
            _ => None,
        })
    }

    async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        tls: &TlsConnector,
        wrap: fn(TcpStream) -> S,
    ) -> Result<Link<S>, BoxError> {
        let connecting = async {
            let tcp = wrap(self.endpoint.connect_tcp().await?);
            if self.endpoint.scheme == Scheme::HTTP {
                return Ok(Either::Right(tcp));
            }
            Ok(Either::Left(tls.connect(self.endpoint.server_name.clone(), tcp).await?))
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| "connecting timed out")?
    }
}
