//! Parsing certificates and keys from PEM text. No error in this module quotes its input.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::suites::PROVIDER;

#[derive(Debug, thiserror::Error)]
pub enum PemError {
    #[error("the text holds no PEM certificate")]
    NoCertificate,
    #[error("a certificate in it is damaged or cut short")]
    DamagedCertificate,
    #[error("the text holds no whole, unencrypted PEM private key (PKCS#8, PKCS#1 or SEC1)")]
    NoKey,
    #[error("the key is not RSA of 2048 bits or more, ECDSA P-256, P-384 or P-521, or Ed25519")]
    UnsupportedKey,
    #[error("the key does not belong to the first certificate")]
    Mismatch,
}

/// One or more certificates, each of which parses.
#[derive(Clone, Debug)]
pub struct Certificates(Vec<CertificateDer<'static>>);

impl Certificates {
    pub fn parse(pem: &str) -> Result<Self, PemError> {
        let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let all = all.map_err(|_| PemError::DamagedCertificate)?;
        if all.is_empty() {
            return Err(PemError::NoCertificate);
        }
        if all.iter().any(|certificate| inspect(certificate).is_none()) {
            return Err(PemError::DamagedCertificate);
        }
        Ok(Self(all))
    }

    /// Parses the certificates and skips the damaged ones, as Go does with a client's CA bundle.
    pub fn parse_intact(pem: &str) -> Result<Self, PemError> {
        let is_intact = |certificate: &CertificateDer<'_>| {
            inspect(certificate).is_some() && webpki::anchor_from_trusted_cert(certificate).is_ok()
        };
        let intact: Vec<_> =
            CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().filter(is_intact).collect();
        if intact.is_empty() { Self::parse(pem) } else { Ok(Self(intact)) }
    }

    pub fn into_vec(self) -> Vec<CertificateDer<'static>> {
        self.0
    }

    /// Pairs this chain with its key.
    pub fn with_key(self, pem: &str) -> Result<Arc<CertifiedKey>, PemError> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| PemError::NoKey)?;
        let key = PROVIDER.key_provider.load_private_key(key).map_err(|_| PemError::UnsupportedKey)?;
        // The key is compared here because rustls' own check rejects X.509 v1, which many client certificates
        // still use.
        let leaf = inspect(&self.0[0]).ok_or(PemError::DamagedCertificate)?;
        if key.public_key().is_some_and(|public| public.as_ref() != leaf.public_key().raw) {
            return Err(PemError::Mismatch);
        }
        Ok(Arc::new(CertifiedKey::new(self.0, key)))
    }
}

pub fn inspect<'a>(certificate: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(certificate).ok().map(|(_, parsed)| parsed)
}

pub fn earliest_expiry(chain: &[CertificateDer<'_>]) -> Timestamp {
    chain.iter().filter_map(inspect).map(|fields| dates(&fields).1).min().unwrap_or(Timestamp::MAX)
}

/// Returns the start and end of a certificate's validity.
pub fn dates(fields: &X509Certificate<'_>) -> (Timestamp, Timestamp) {
    let validity = fields.validity();
    (timestamp(validity.not_before.timestamp()), timestamp(validity.not_after.timestamp()))
}

/// Converts a certificate's time. The end of 9999, which customarily means "never", is just past jiff's
/// range.
pub(super) fn timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX)
}
