//! The address of an apiserver and the route to it. Nothing in a caller's request can change either.

use std::fmt;

use http::{
    HeaderValue, Uri,
    uri::{Authority, PathAndQuery, Scheme},
};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::pki_types::ServerName;

use super::proxy_env::{https_proxy_for, is_loopback_host};
use crate::net::tls::client::Trust;

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("the kubeconfig's server is not a URL of the form https://HOST[:PORT][/PATH]")]
    Server,
    #[error(
        "the kubeconfig's server is plain HTTP, which would expose the credential; plain HTTP is accepted only on loopback"
    )]
    Plaintext,
    #[error("{0:?} is not a name that a certificate can have")]
    ServerName(String),
    #[error("the proxy for the apiserver (proxy-url or HTTPS_PROXY) is not an http:// or socks5:// URL")]
    Proxy,
}

#[derive(Clone)]
pub struct Endpoint {
    scheme: Scheme,
    authority: Authority,
    /// The path under which the apiserver is served, as it is behind Rancher. The prefix has no trailing
    /// slash.
    pub prefix: String,
    pub host_header: HeaderValue,
    pub server_name: ServerName<'static>,
    pub trust: Trust,
    pub(super) proxy: Option<Intercept>,
}

impl Endpoint {
    /// Creates an endpoint from a kubeconfig's `server`, `tls-server-name` and `proxy-url`.
    pub fn new(
        server: &str,
        server_name: Option<&str>,
        proxy_url: Option<&str>,
        trust: Trust,
    ) -> Result<Self, AddressError> {
        let server = if server.contains("://") { server.to_owned() } else { format!("https://{server}") };
        let url: Uri = server.parse().map_err(|_| AddressError::Server)?;
        let authority = url.authority().filter(|authority| is_host_and_port(authority));
        let authority = authority.ok_or(AddressError::Server)?.clone();
        let scheme = match url.scheme_str() {
            Some("https") => Scheme::HTTPS,
            Some("http") if is_loopback_host(authority.host()) => Scheme::HTTP,
            Some("http") => return Err(AddressError::Plaintext),
            _ => return Err(AddressError::Server),
        };
        let name = server_name.unwrap_or(authority.host().trim_matches(['[', ']']));
        let proxy_url = match proxy_url {
            Some(url) => Some(url.to_owned()),
            None => https_proxy_for(authority.host(), authority.port_u16().unwrap_or(443)),
        };
        Ok(Self {
            prefix: url.path().trim_end_matches('/').to_owned(),
            host_header: authority.as_str().parse().map_err(|_| AddressError::Server)?,
            server_name: name.to_owned().try_into().map_err(|_| AddressError::ServerName(name.into()))?,
            proxy: proxy_url.map(|proxy| parse_proxy(proxy, &url)).transpose()?,
            scheme,
            authority,
            trust,
        })
    }

    pub fn is_tls(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    /// Returns whether the endpoint is addressed as only an apiserver itself is: with no path prefix, and by
    /// an IP address or an in-cluster name.
    pub fn is_plain_apiserver(&self) -> bool {
        let is_its_own_name = match &self.server_name {
            ServerName::DnsName(name) => {
                ["localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc"]
                    .contains(&name.as_ref())
            }
            _ => true,
        };
        self.prefix.is_empty() && is_its_own_name
    }

    /// Returns `HOST:PORT`, including the port when it is the default.
    pub fn address(&self) -> String {
        let default_port = if self.is_tls() { 443 } else { 80 };
        format!("{}:{}", self.authority.host(), self.authority.port_u16().unwrap_or(default_port))
    }

    pub fn proxy_url(&self) -> Option<&Uri> {
        self.proxy.as_ref().map(Intercept::uri)
    }

    /// Returns whether both endpoints lead to the same server. Behind one address, a different server name or
    /// proxy can select another cluster.
    pub fn has_same_route(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
            && self.server_name == other.server_name
            && self.proxy_url() == other.proxy_url()
    }

    pub fn url(&self, path: PathAndQuery) -> Uri {
        let mut parts = http::uri::Parts::default();
        parts.scheme = Some(self.scheme.clone());
        parts.authority = Some(self.authority.clone());
        parts.path_and_query = Some(path);
        Uri::from_parts(parts).expect("all three parts are there")
    }

    pub(super) fn root(&self) -> Uri {
        self.url(PathAndQuery::from_static("/"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.prefix)
    }
}

/// Returns whether `authority` is `HOST` or `HOST:PORT`, with a valid port and no user information.
pub fn is_host_and_port(authority: &Authority) -> bool {
    match authority.port_u16() {
        Some(port) => port != 0 && authority.as_str() == format!("{}:{port}", authority.host()),
        None => authority.as_str() == authority.host(),
    }
}

fn parse_proxy(proxy_url: String, server: &Uri) -> Result<Intercept, AddressError> {
    let proxy = Matcher::builder().all(proxy_url).build().intercept(server);
    let is_supported =
        |proxy: &Intercept| matches!(proxy.uri().scheme_str(), Some("http" | "socks5" | "socks5h"));
    proxy.filter(is_supported).ok_or(AddressError::Proxy)
}
