//! What is asked of client certificates.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::{
    DigitallySignedStruct, DistinguishedName, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{verify_tls12_signature, verify_tls13_signature, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use webpki::{EndEntityCert, RawPublicKeyEntity};

use super::{authorities::Authorities, distrust::Purpose, pem::inspect, provider::PROVIDER};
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
        // As at the apiserver, each request judges it, so that a token works beside a stray one.
        if self.requirement == Requirement::Optional {
            return Ok(ClientCertVerified::assertion());
        }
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
            .or_else(|error| by_bare_key(message, certificate, signature).ok_or(error))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        match unreadable_certificates_key(certificate) {
            Some(key) => verify_tls13_signature_with_raw_key(message, &key, signature, algorithms),
            None => verify_tls13_signature(message, certificate, signature, algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

/// The key of a certificate that webpki will not read, such as one of X.509 version 1. Nothing will trust that certificate,
/// but its holder may finish the handshake, and show a token.
fn unreadable_certificates_key(certificate: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'static>> {
    EndEntityCert::try_from(certificate).err()?;
    Some(inspect(certificate)?.public_key().raw.to_vec().into())
}

/// Verifies a TLS 1.2 signature by such a key.
fn by_bare_key(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
) -> Option<HandshakeSignatureValid> {
    let key = unreadable_certificates_key(certificate)?;
    let key = RawPublicKeyEntity::try_from(&key).ok()?;
    let (_, algorithms) = PROVIDER
        .signature_verification_algorithms
        .mapping
        .iter()
        .find(|(scheme, _)| *scheme == signature.scheme)?;
    let holds = algorithms
        .iter()
        .any(|algorithm| key.verify_signature(*algorithm, message, signature.signature()).is_ok());
    holds.then(HandshakeSignatureValid::assertion)
}
