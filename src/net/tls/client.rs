//! TLS for outbound connections, such as those to an apiserver.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, HandshakeKind, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::{
    authorities::Authorities,
    error::{Purpose, VerifyError},
    pem::{Certificates, PemError},
    suites::PROVIDER,
};

/// The way in which a server's certificate is verified.
#[derive(Clone, Debug)]
pub enum Trust {
    Roots(Arc<Authorities>),
    /// Any certificate is accepted, as with a kubeconfig's `insecure-skip-tls-verify`.
    Anyone,
}

impl Trust {
    pub fn from_pem(pem: &str) -> Result<Self, PemError> {
        Self::listed(Certificates::parse(pem)?)
    }

    pub fn listed(authorities: Certificates) -> Result<Self, PemError> {
        Ok(Self::Roots(Arc::new(Authorities::listed(authorities)?)))
    }

    pub fn system() -> Self {
        // The clusters of a fleet are loaded together, and each copy of the roots takes half a megabyte.
        static RECENT: Mutex<Option<(Instant, Weak<Authorities>)>> = Mutex::new(None);
        let mut recent = RECENT.lock();
        let shared = recent.as_ref().filter(|(loaded, _)| loaded.elapsed() < Duration::from_secs(1));
        Self::Roots(shared.and_then(|(_, roots)| roots.upgrade()).unwrap_or_else(|| {
            let roots = Arc::new(Authorities::system());
            *recent = Some((Instant::now(), Arc::downgrade(&roots)));
            roots
        }))
    }

    /// Verifies the chain of a resumed session. rustls does not verify that chain, which may have expired
    /// since the first handshake.
    pub fn check_resumed(&self, session: &ClientConnection) -> Result<(), VerifyError> {
        let (Self::Roots(roots), Some(HandshakeKind::Resumed)) = (self, session.handshake_kind()) else {
            return Ok(());
        };
        let (leaf, intermediates) =
            session.peer_certificates().and_then(<[_]>::split_first).ok_or(VerifyError::UnknownIssuer)?;
        roots.verify(leaf, intermediates, Purpose::Server, Timestamp::now()).map(drop)
    }

    /// Returns a client config. Each config has its own session cache, so a config without `identity` never
    /// resumes a session that had a client certificate.
    pub fn config(&self, identity: Option<Arc<CertifiedKey>>) -> ClientConfig {
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .expect("the provider has suites for the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.clone()));
        match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        }
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Self::Roots(roots) = self else { return Ok(ServerCertVerified::assertion()) };
        roots
            .verify(leaf, intermediates, Purpose::Server, Timestamp::now())
            .map_err(|verify_error| verify_error.into_tls_error(Purpose::Server))?;
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
            .map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, Certificate, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(last_year: i32) -> Certificate {
        let mut params = CertificateParams::new(["apiserver".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(last_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn a_listed_certificate_is_taken_only_under_its_name_and_while_it_lasts() {
        let [listed, expired, other] = [2999, 2001, 2999].map(self_signed);
        let trust = Trust::from_pem(&(listed.pem() + &expired.pem())).unwrap();
        let cases =
            [(&listed, "apiserver"), (&listed, "elsewhere"), (&expired, "apiserver"), (&other, "apiserver")];
        let results = cases.map(|(shown, name)| {
            trust
                .verify_server_cert(shown.der(), &[], &name.try_into().unwrap(), &[], UnixTime::now())
                .is_ok()
        });
        assert_eq!(results, [true, false, false, false]);
    }
}
