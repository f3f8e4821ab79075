//! Certificates, cipher suites, and the rustls configs made from them.

pub mod client;
mod loader;
mod peer;
pub mod pem;
mod provider;
mod server;
mod suites;

pub use self::{
    loader::{TlsContents, TlsError, TlsLoader},
    peer::{ClientCertificate, PeerCertificate},
    provider::{ALPN_HTTP1, ALPN_HTTP2},
    server::ServerTls,
};
