//! Fetching small documents from external servers, with limits on time and size.

use std::{error::Error, io, iter, time::Duration};

use http::{HeaderMap, StatusCode};
use reqwest::{Client, ClientBuilder, RequestBuilder, Url, redirect::Policy};
use rustls::{AlertDescription, client::Resumption};

use super::proxy_env::{https_proxy_for, is_loopback_host};
use crate::{common::util::text::chain, net::tls::client::Trust};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("no complete response arrived within {TIMEOUT:?}")]
    Timeout,
    #[error("the response is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    /// The TLS handshake failed over the server's certificate.
    #[error("{0}")]
    Certificate(String),
    #[error("the server requires a client certificate")]
    ClientCertificateRequired,
    #[error("{0}")]
    Failed(String),
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        match tls_error(&error) {
            _ if error.is_timeout() => Self::Timeout,
            Some(rustls::Error::AlertReceived(AlertDescription::CertificateRequired)) => {
                Self::ClientCertificateRequired
            }
            Some(rustls::Error::InvalidCertificate(_)) => Self::Certificate(chain(&error)),
            _ => Self::Failed(chain(&error)),
        }
    }
}

/// Returns the TLS error among the causes of `error`. An `io::Error` does not list what it wraps as a cause.
pub fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    let cause_of = |error: &&'a (dyn Error + 'static)| match (*error).downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|wrapped| wrapped as _),
        None => Error::source(*error),
    };
    iter::successors(Some(error), cause_of).find_map(|cause| cause.downcast_ref())
}

pub struct FetchedDocument {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// Returns a builder for a client that follows no redirects and obeys `HTTPS_PROXY` as Go does.
pub fn client(trust: &Trust) -> ClientBuilder {
    let proxy_for = |url: &Url| match url.scheme() {
        "https" => https_proxy_for(url.host_str()?, url.port_or_known_default()?),
        _ => None,
    };
    let mut tls = trust.config(None);
    // The certificate of a resumed session is not verified, so the session could outlast the certificate.
    tls.resumption = Resumption::disabled();
    Client::builder()
        .proxy(reqwest::Proxy::custom(proxy_for))
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("ace-proxy/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .timeout(TIMEOUT)
        // Requests are minutes apart, and an idle connection may be dropped silently in that time.
        .pool_max_idle_per_host(0)
}

pub fn is_loopback(url: &Url) -> bool {
    is_loopback_host(url.host_str().unwrap_or_default())
}

pub async fn send(request: RequestBuilder) -> Result<FetchedDocument, FetchError> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_BYTES {
            return Err(FetchError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(FetchedDocument { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
}
