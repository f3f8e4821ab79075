//! Certificates, cipher suites, and the rustls configs that are built from them.

mod authorities;
pub mod client;
mod error;
mod loader;
mod peer;
pub mod pem;
mod policy;
mod server;
mod suites;

pub use self::{
    authorities::Authorities,
    error::{Purpose, VerifyError, handshake_cause},
    loader::{TlsContents, TlsError, TlsLoader},
    peer::{ClientCertificate, PeerCertificate},
    server::ServerTls,
    suites::{ALPN_HTTP1, ALPN_HTTP2},
};
