//! Certificates, cipher suites, and the rustls configs made from them.

pub mod client;
mod loader;
mod peer;
pub mod pem;
mod server;
mod suites;

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};

pub use self::{
    loader::{TlsContents, TlsError, TlsLoader},
    peer::{Holder, PeerCertificate},
    server::ServerTls,
};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

pub const ALPN_HTTP2: &[u8] = b"h2";
pub const ALPN_HTTP1: &[u8] = b"http/1.1";
