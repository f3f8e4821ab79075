//! TLS for the two listeners.

use std::{path::PathBuf, sync::Arc};

use jiff::Timestamp;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, UnixTime},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};

use super::{ALPN_HTTP1, ALPN_HTTP2, PROVIDER, pem::Certificates, suites};
use crate::{
    config::{Config, Requirement, TlsVersion},
    files::Files,
};

/// A problem, and the config key that it belongs to.
#[derive(Debug)]
pub struct TlsError {
    pub key: String,
    pub problem: String,
}

/// Built anew on every reload, session cache included: resumption skips client verification,
/// so no session may outlive the authorities that admitted it.
pub struct ServerTls {
    pub config: Arc<ServerConfig>,
    pub clients: Arc<ClientPolicy>,
    pub expires: Timestamp,
    pub client_ca_expires: Option<Timestamp>,
}

/// What is asked of client certificates; kept so that open connections can be judged again.
pub struct ClientPolicy {
    pub requirement: Requirement,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl ClientPolicy {
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
    ) -> Result<(), rustls::Error> {
        self.verifier.verify_client_cert(leaf, rest, UnixTime::now()).map(drop)
    }
}

/// The files of one config section.
struct Section<'a> {
    name: &'static str,
    files: &'a mut Files,
}

impl ServerTls {
    pub fn for_proxy(
        config: &Config,
        files: &mut Files,
        warnings: &mut Vec<String>,
    ) -> Result<Self, TlsError> {
        let tls = &config.tls;
        let mut section = Section { name: "tls", files };
        let pair = section.pair(&tls.cert_file, &tls.key_file)?;
        let (provider, lacking) = provider(config)?;
        if !lacking.is_empty() {
            warnings
                .push(format!("tls.cipherSuites: left out, as ace-proxy lacks them: {}", lacking.join(", ")));
        }
        if tls.min_version == Some(TlsVersion::Legacy) {
            warnings.push("tls.minVersion: ace-proxy speaks nothing below TLS 1.2".into());
        }
        let fits_key = |suite: &&rustls::SupportedCipherSuite| {
            suite.tls13().is_none() && suite.usable_for_signature_algorithm(pair.key.algorithm())
        };
        if tls.min_version != Some(TlsVersion::V1_3) && !provider.cipher_suites.iter().any(|s| fits_key(&s)) {
            warnings.push("tls.cipherSuites: none fits the certificate's key, so only TLS 1.3 works".into());
        }
        let clients = section.clients(tls.client_auth, &tls.client_ca_file)?;
        let built = Self::new(config, provider, pair, clients, &[ALPN_HTTP2, ALPN_HTTP1]);
        if built.expires < Timestamp::now() {
            warnings.push(format!("tls.certFile: a certificate in it expired at {}", built.expires));
        }
        Ok(built)
    }

    /// `None` in mode `none`. The handshake never insists on a client certificate: probes have none.
    pub fn for_admin(config: &Config, files: &mut Files) -> Result<Option<Self>, TlsError> {
        let tls = &config.admin.tls;
        if tls.mode == Requirement::None {
            return Ok(None);
        }
        let pair = match tls.cert_file {
            Some(_) => Section { name: "admin.tls", files }.pair(&tls.cert_file, &tls.key_file)?,
            None => Section { name: "tls", files }.pair(&config.tls.cert_file, &config.tls.key_file)?,
        };
        let asked = if tls.client_ca_file.is_some() { Requirement::Optional } else { Requirement::None };
        let clients = Section { name: "admin.tls", files }.clients(asked, &tls.client_ca_file)?;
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
        let mut server = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(versions)
            .expect("TLS 1.3 suites are always kept")
            .with_client_cert_verifier(clients.verifier.clone())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        server.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Self { config: Arc::new(server), clients: Arc::new(clients), expires, client_ca_expires }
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

impl Section<'_> {
    fn load<T, E: std::fmt::Display>(
        &mut self,
        key: &str,
        file: &Option<PathBuf>,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, TlsError> {
        let error = |problem| TlsError { key: format!("{}.{key}", self.name), problem };
        let file = file.as_ref().ok_or_else(|| error("is not set, and ace-proxy serves only TLS".into()))?;
        let text = self.files.read(file).map_err(|cause| error(cause.to_string()))?;
        parse(&text).map_err(|cause| error(format!("cannot use {}: {cause}", file.display())))
    }

    fn pair(
        &mut self,
        chain: &Option<PathBuf>,
        key: &Option<PathBuf>,
    ) -> Result<Arc<CertifiedKey>, TlsError> {
        let chain = self.load("certFile", chain, Certificates::parse)?;
        self.load("keyFile", key, |pem| chain.with_key(pem))
    }

    fn clients(
        &mut self,
        requirement: Requirement,
        authorities: &Option<PathBuf>,
    ) -> Result<(ClientPolicy, Option<Timestamp>), TlsError> {
        if requirement == Requirement::None {
            return Ok((
                ClientPolicy { requirement, verifier: WebPkiClientVerifier::no_client_auth() },
                None,
            ));
        }
        self.load("clientCAFile", authorities, |pem| -> Result<_, Box<dyn std::error::Error>> {
            let authorities = Certificates::parse(pem)?;
            let roots = Arc::new(authorities.to_roots()?);
            let mut verifier = WebPkiClientVerifier::builder_with_provider(roots, PROVIDER.clone());
            if requirement == Requirement::Optional {
                verifier = verifier.allow_unauthenticated();
            }
            Ok((
                ClientPolicy { requirement, verifier: verifier.build()? },
                Some(authorities.earliest_expiry()),
            ))
        })
    }
}
