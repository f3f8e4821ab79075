//! What is asked of client certificates.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::{
    DigitallySignedStruct, DistinguishedName, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};

use super::{authorities::Authorities, distrust::Purpose, provider::PROVIDER};
use crate::config::Requirement;

/// The rules for a handshake, which are kept so that open connections can be judged again.
#[derive(Debug)]
pub struct ClientPolicy {
    pub requirement: Requirement,
    pub(super) authorities: Arc<Authorities>,
    /// What a client chooses its certificate by.
    subjects: Vec<DistinguishedName>,
}

impl ClientPolicy {
    pub(super) fn new(requirement: Requirement, authorities: Arc<Authorities>) -> Self {
        let subjects =
            authorities.anchors().iter().map(|anchor| DistinguishedName::in_sequence(&anchor.subject));
        Self { requirement, subjects: subjects.collect(), authorities }
    }
}

impl ClientCertVerifier for ClientPolicy {
    fn offer_client_auth(&self) -> bool {
        self.requirement != Requirement::None
    }

    fn client_auth_mandatory(&self) -> bool {
        self.requirement == Requirement::Required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        match self.authorities.verify(leaf, intermediates, Purpose::Client, Timestamp::now()) {
            Ok(_) => Ok(ClientCertVerified::assertion()),
            Err(distrust) => Err(distrust.into_tls_error(Purpose::Client)),
        }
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
