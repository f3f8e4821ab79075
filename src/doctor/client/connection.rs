//! Reaching the endpoint, and telling the ways in which an address can be wrong.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use hyper_util::client::{
    legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    proxy::matcher::{Intercept, Matcher},
};
use rustls::AlertDescription;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::{BoxError, ServiceExt};

use super::target::Target;
use crate::{doctor::finding::Finding, tls::client::Trust, util::text::chain};

pub const CHECK: &str = "client.connection";
pub const STEP_TIMEOUT: Duration = Duration::from_secs(8);
pub const FIX_PORT: &str = "the server must be the host and port of ace-proxy's `listen` address, or of its Service; Rancher writes port 6443 for a node, and 443 for an FQDN that names none";

/// The handshake takes any certificate, so that [`super::certificate`] can say all that is wrong with it.
pub async fn open(target: &Target) -> Result<TlsStream<TcpStream>, Finding> {
    let (address, proxy) = (target.address(), proxy(target));
    let route = proxy.as_ref().map(|proxy| format!(" through the proxy {}", proxy.uri())).unwrap_or_default();
    let unreachable = |why: String| {
        let remedy = format!("check the name, firewalls, and that ace-proxy is running; {FIX_PORT}");
        Finding::fail(CHECK, format!("cannot connect to {address}{route}: {why}"), remedy)
    };
    let tcp = timeout(STEP_TIMEOUT, connect(target, proxy)).await;
    let tcp = tcp.map_err(|_| unreachable(format!("no answer within {STEP_TIMEOUT:?}")))?;
    let tcp = tcp.map_err(|error| unreachable(chain(&*error)))?;

    let tls = TlsConnector::from(Arc::new(Trust::Anyone.config(target.certificate.clone())));
    match timeout(STEP_TIMEOUT, tls.connect(target.server_name.clone(), tcp)).await {
        Ok(link) => link.map_err(|error| broken(target, &error)),
        Err(_) => {
            let message = format!("{address} takes connections, but did not answer within {STEP_TIMEOUT:?}");
            Err(Finding::fail(CHECK, message, FIX_PORT))
        }
    }
}

/// Under TLS 1.3 a refused client certificate shows only on the first request, so that may end here too.
pub fn broken(target: &Target, error: &(dyn std::error::Error + 'static)) -> Finding {
    use AlertDescription::*;
    let address = target.address();
    let mut causes = std::iter::successors(Some(error), |cause| cause.source());
    let tls = causes.find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
    let certificate = |problem: &str| {
        let remedy = "give the kubeconfig's user a client-certificate and client-key from the CA in the proxy's tls.clientCAFile";
        Finding::fail("client.certificate", format!("{address} {problem}"), remedy)
    };
    match tls {
        Some(rustls::Error::InvalidMessage(_)) => {
            let message = format!(
                "{address} does not speak TLS, so the port is wrong: it may be ace-proxy's admin port"
            );
            Finding::fail(CHECK, message, FIX_PORT)
        }
        Some(rustls::Error::AlertReceived(CertificateRequired)) => {
            certificate("requires a client certificate")
        }
        Some(rustls::Error::AlertReceived(
            alert @ (BadCertificate
            | CertificateExpired
            | CertificateUnknown
            | DecryptError
            | UnknownCA
            | UnsupportedCertificate),
        )) => certificate(&format!("refuses the client certificate ({alert:?})")),
        _ => Finding::fail(CHECK, format!("the connection to {address} broke: {}", chain(error)), FIX_PORT),
    }
}

/// As kubectl chooses it: `proxy-url`, else the environment, which never applies to loopback.
fn proxy(target: &Target) -> Option<Intercept> {
    let host = target.url.host().unwrap_or_default().trim_matches(['[', ']']);
    match &target.proxy_url {
        Some(url) => Matcher::builder().all(url.as_str()).build().intercept(&target.url),
        None if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) => None,
        None => Matcher::from_env().intercept(&target.url),
    }
}

async fn connect(target: &Target, proxy: Option<Intercept>) -> Result<TcpStream, BoxError> {
    let (mut tcp, url) = (HttpConnector::new(), target.url.clone());
    tcp.enforce_http(false);
    let Some(proxy) = proxy else { return Ok(tcp.oneshot(url).await?.into_inner()) };
    let stream = match proxy.uri().scheme_str() {
        Some("http") => {
            let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth).oneshot(url).await?
        }
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy.uri().clone(), tcp);
            let login = proxy.raw_auth().into_iter();
            login
                .fold(socks, |socks, (user, password)| socks.with_auth(user.into(), password.into()))
                .oneshot(url)
                .await?
        }
        _ => return Err("doctor can use only http:// and socks5:// proxies".into()),
    };
    Ok(stream.into_inner())
}
