//! The TLS configuration of the proxy port and the admin port.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::{
    ServerConfig, SupportedCipherSuite,
    crypto::CryptoProvider,
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};

use super::{
    loader::{TlsError, TlsLoader},
    policy::ClientPolicy,
    suites,
    suites::{ALPN_HTTP1, ALPN_HTTP2, PROVIDER},
};
use crate::common::config::{Config, Requirement, TlsVersion};

/// The TLS configuration of one port. Each reload builds a new one, with a new session cache.
pub struct ServerTls {
    pub config: Arc<ServerConfig>,
    pub clients: Arc<ClientPolicy>,
    pub expires: Timestamp,
    pub client_ca_expires: Option<Timestamp>,
}

impl ServerTls {
    pub fn for_proxy(config: &Config, loader: &mut TlsLoader<'_>) -> Result<Self, TlsError> {
        let tls = &config.tls;
        let pair = loader.pair("tls", &tls.cert_file, &tls.key_file)?;
        let clients = loader.clients("tls", tls.client_auth, &tls.client_ca_file)?;
        let (provider, lacking) = provider(config)?;
        let warnings = &mut loader.warnings;
        if !lacking.is_empty() {
            warnings.push(format!(
                "tls.cipherSuites: these suites are ignored, because ace-proxy lacks them: {}",
                lacking.join(", ")
            ));
        }
        if tls.min_version == Some(TlsVersion::Legacy) {
            warnings.push("tls.minVersion: ace-proxy supports no version below TLS 1.2".into());
        }
        let fits_key = |suite: &SupportedCipherSuite| {
            suite.tls13().is_none() && suite.usable_for_signature_algorithm(pair.key.algorithm())
        };
        if tls.min_version != Some(TlsVersion::V1_3) && !provider.cipher_suites.iter().any(fits_key) {
            warnings.push("tls.cipherSuites: none fits the certificate's key, so only TLS 1.3 works".into());
        }
        let built = Self::new(config, provider, pair, clients, &[ALPN_HTTP2, ALPN_HTTP1]);
        if built.expires < Timestamp::now() {
            warnings.push(format!("tls.certFile: a certificate in it expired at {}", built.expires));
        }
        Ok(built)
    }

    /// Builds the admin port's TLS configuration, or returns `None` in mode `none`. The handshake never
    /// requires a client certificate, because kubelet probes have none.
    pub fn for_admin(config: &Config, loader: &mut TlsLoader<'_>) -> Result<Option<Self>, TlsError> {
        let tls = &config.admin.tls;
        if tls.mode == Requirement::None {
            return Ok(None);
        }
        let pair = match tls.cert_file {
            Some(_) => loader.pair("admin.tls", &tls.cert_file, &tls.key_file)?,
            None => loader.pair("tls", &config.tls.cert_file, &config.tls.key_file)?,
        };
        let asked = if tls.client_ca_file.is_some() { Requirement::Optional } else { Requirement::None };
        let clients = loader.clients("admin.tls", asked, &tls.client_ca_file)?;
        Ok(Some(Self::new(config, provider(config)?.0, pair, clients, &[ALPN_HTTP1])))
    }

    fn new(
        config: &Config,
        provider: CryptoProvider,
        pair: Arc<CertifiedKey>,
        (clients, client_ca_expires): (ClientPolicy, Option<Timestamp>),
        protocols: &[&[u8]],
    ) -> Self {
        let has_tls12 = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
        let versions = match config.tls.min_version {
            Some(TlsVersion::V1_3) => &[&TLS13][..],
            _ if !has_tls12 => &[&TLS13],
            _ => &[&TLS13, &TLS12],
        };
        let expires = super::pem::earliest_expiry(&pair.cert);
        let clients = Arc::new(clients);
        let mut server = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(versions)
            .expect("TLS 1.3 suites are always kept")
            .with_client_cert_verifier(clients.clone())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        server.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Self { config: Arc::new(server), clients, expires, client_ca_expires }
    }
}

fn provider(config: &Config) -> Result<(CryptoProvider, Vec<String>), TlsError> {
    let selection = suites::select(&config.tls.cipher_suites.0)
        .map_err(|error| TlsError { key: "tls.cipherSuites".into(), problem: error.to_string() })?;
    Ok((
        CryptoProvider { cipher_suites: selection.suites, ..CryptoProvider::clone(&PROVIDER) },
        selection.lacking,
    ))
}
