//! Certificate verification errors, with messages that say how to fix them.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::{CertificateError, OtherError, pki_types::UnixTime};

use super::pem::timestamp;

/// The reason why a certificate chain was rejected.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum VerifyError {
    #[error("no trusted CA signed the certificate")]
    UnknownIssuer,
    #[error("the certificate expired at {0}, or one that signed it did")]
    Expired(Timestamp),
    #[error("the certificate, or one that signed it, is not valid before {0}")]
    NotYetValid(Timestamp),
    #[error("the certificate was signed by {subject:?}, which {defect}")]
    Signer { subject: String, defect: Defect },
    #[error("the certificate is listed as trusted, but {0}")]
    Listed(Defect),
    #[error("the certificate, or one that signed it, is not for {0}: reissue it with that extendedKeyUsage")]
    Purpose(Purpose),
    #[error("the certificate has a negative serial number, which Kubernetes refuses: reissue it")]
    NegativeSerial,
    #[error(
        "the certificate, or one that signed it, is X.509 v1, which Kubernetes accepts and ace-proxy does not: \
         reissue it with any extension, such as extendedKeyUsage={0}"
    )]
    Version1(Purpose),
    #[error(
        "the certificate is marked as a CA, which Kubernetes accepts and ace-proxy does not: \
         reissue it with basicConstraints=CA:FALSE, or list it in the CA file itself"
    )]
    MarkedAsCa,
    #[error(
        "the certificate, or one that signed it, has a critical extension that ace-proxy does not process, \
         such as certificatePolicies: reissue it with that extension not critical"
    )]
    CriticalExtension,
    #[error("the certificate chain is not valid ({0})")]
    Other(String),
}

/// A property that prevents a certificate from being trusted or from signing others.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Defect {
    #[error("expired at {0}")]
    Expired(Timestamp),
    #[error("is not valid before {0}")]
    NotYetValid(Timestamp),
    #[error("is not marked as a CA (basicConstraints)")]
    NotCa,
    #[error("may not sign certificates (keyUsage)")]
    MayNotSign,
    #[error("is not for {0} (extendedKeyUsage)")]
    Purpose(Purpose),
    #[error("allows fewer intermediates below it (pathlen)")]
    PathTooLong,
    #[error("has a critical extension that is not known")]
    CriticalExtension,
    #[error("cannot be read")]
    Damaged,
}

/// The side of the connection that presents a certificate.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Purpose {
    #[error("clientAuth")]
    Client,
    #[error("serverAuth")]
    Server,
}

impl VerifyError {
    pub(super) fn from_webpki(error: webpki::Error, purpose: Purpose) -> Self {
        use webpki::Error;
        let moment = |time: UnixTime| timestamp(time.as_secs().try_into().unwrap_or(i64::MAX));
        match error {
            // The signature is invalid when a CA has been recreated under its old name.
            Error::UnknownIssuer | Error::InvalidSignatureForPublicKey => Self::UnknownIssuer,
            Error::CertExpired { not_after, .. } => Self::Expired(moment(not_after)),
            Error::CertNotValidYet { not_before, .. } => Self::NotYetValid(moment(not_before)),
            Error::RequiredEkuNotFoundContext(_) => Self::Purpose(purpose),
            Error::UnsupportedCertVersion => Self::Version1(purpose),
            Error::CaUsedAsEndEntity => Self::MarkedAsCa,
            Error::UnsupportedCriticalExtension => Self::CriticalExtension,
            other => Self::Other(other.to_string()),
        }
    }

    /// Converts the error for rustls. The result determines the TLS alert, which is all that the peer learns.
    pub(super) fn into_tls_error(self, purpose: Purpose) -> rustls::Error {
        match (self, purpose) {
            (Self::UnknownIssuer, _) => CertificateError::UnknownIssuer.into(),
            (Self::Expired(_), Purpose::Client) => CertificateError::Expired.into(),
            (other, Purpose::Client) => CertificateError::Other(OtherError(Arc::new(other))).into(),
            // This is the only variant of `rustls::Error` that displays its cause as text.
            (other, Purpose::Server) => rustls::Error::Other(OtherError(Arc::new(other))),
        }
    }
}

/// Describes the cause of a failed handshake, for the log.
pub fn handshake_cause(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(cause)) => cause.to_string(),
        other => other.to_string(),
    }
}
