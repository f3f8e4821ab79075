//! Verifying client certificates during the handshake.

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

use super::{authorities::Authorities, error::Purpose, pem::inspect, suites::PROVIDER};
use crate::common::config::Requirement;

/// The requirements on client certificates. The policy is kept after the handshake so that open connections
/// can be checked again.
#[derive(Debug)]
pub struct ClientPolicy {
    pub requirement: Requirement,
    pub(super) authorities: Arc<Authorities>,
    /// The CA names that are sent to the client, which uses them to choose a certificate.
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
        // As at the apiserver, an optional certificate is verified for each request, so that a token still
        // works beside an untrusted certificate.
        if self.requirement == Requirement::Optional {
            return Ok(ClientCertVerified::assertion());
        }
        match self.authorities.verify(leaf, intermediates, Purpose::Client, Timestamp::now()) {
            Ok(_) => Ok(ClientCertVerified::assertion()),
            Err(verify_error) => Err(verify_error.into_tls_error(Purpose::Client)),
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

/// Returns the public key of a certificate that webpki cannot parse, such as an X.509 v1 certificate. The
/// certificate is never trusted, but the client may finish the handshake and then send a token.
fn unreadable_certificates_key(certificate: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'static>> {
    EndEntityCert::try_from(certificate).err()?;
    Some(inspect(certificate)?.public_key().raw.to_vec().into())
}

/// Verifies a TLS 1.2 signature with the key of a certificate that webpki cannot parse.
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
