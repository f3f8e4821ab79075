//! Certificates, cipher suites, and the rustls configs that are built from them.

mod authorities;
pub mod client;
mod distrust;
mod loader;
mod peer;
pub mod pem;
mod policy;
mod provider;
mod server;
mod suites;

pub use self::{
    authorities::Authorities,
    distrust::{Distrust, Purpose, handshake_cause},
    loader::{TlsContents, TlsError, TlsLoader},
    peer::{ClientCertificate, PeerCertificate},
    provider::{ALPN_HTTP1, ALPN_HTTP2},
    server::ServerTls,
};
