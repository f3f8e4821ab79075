//! Trusted CA certificates, and verifying a chain against them as Go does.
//!
//! webpki builds and checks the path. However, webpki treats a trust anchor as only a name and a key, and
//! ignores the key usage of an intermediate. Go, and therefore the apiserver, checks the dates and extensions
//! of every signer. This module applies those checks to each path that webpki finds.

use std::{cell::RefCell, time::Duration};

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath, anchor_from_trusted_cert};
use x509_parser::{
    extensions::ParsedExtension,
    prelude::{X509Certificate, X509Version},
};

use super::{
    error::{Defect, Purpose, VerifyError},
    pem::{Certificates, PemError, dates, inspect},
    suites::PROVIDER,
};

/// The CA certificates from a file or from the system's trust store.
#[derive(Debug, Default)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    /// The trust anchor of each certificate, in the same order.
    anchors: Vec<TrustAnchor<'static>>,
    is_system: bool,
}

impl Authorities {
    pub fn listed(certificates: Certificates) -> Result<Self, PemError> {
        let mut authorities = Self::default();
        for certificate in certificates.into_vec() {
            authorities.add(certificate).map_err(|_| PemError::DamagedCertificate)?;
        }
        Ok(authorities)
    }

    pub fn system() -> Self {
        let mut authorities = Self { is_system: true, ..Self::default() };
        for certificate in rustls_native_certs::load_native_certs().certs {
            let _ = authorities.add(certificate);
        }
        authorities
    }

    fn add(&mut self, certificate: CertificateDer<'static>) -> Result<(), webpki::Error> {
        self.anchors.push(anchor_from_trusted_cert(&certificate)?.to_owned());
        self.certificates.push(certificate);
        Ok(())
    }

    /// Returns the certificates if they came from a file, and nothing for the system's trust store.
    pub fn in_file(&self) -> &[CertificateDer<'static>] {
        if self.is_system { &[] } else { &self.certificates }
    }

    pub(super) fn anchors(&self) -> &[TrustAnchor<'static>] {
        &self.anchors
    }

    /// Returns the subject of each certificate that cannot sign others, with the reason.
    pub fn unfit(&self, purpose: Purpose, now: Timestamp) -> Vec<(String, Defect)> {
        let defect = |fields: X509Certificate<'_>| {
            Some((fields.subject().to_string(), may_sign(&fields, 0, purpose, now).err()?))
        };
        self.certificates.iter().filter_map(inspect).filter_map(defect).collect()
    }

    /// Verifies a chain at `now`, and returns the time until which the chain is valid. The server's name is
    /// not checked here.
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        purpose: Purpose,
        now: Timestamp,
    ) -> Result<Timestamp, VerifyError> {
        let parsed =
            EndEntityCert::try_from(leaf).map_err(|error| VerifyError::from_webpki(error, purpose))?;
        let fields = inspect(leaf).ok_or_else(|| VerifyError::Other(Defect::Damaged.to_string()))?;
        let mut shown = intermediates.iter().filter_map(inspect).chain([fields.clone()]);
        if shown.any(|fields| fields.raw_serial().first().is_some_and(|byte| byte & 0x80 != 0)) {
            return Err(VerifyError::NegativeSerial);
        }
        // Go accepts a certificate that is itself in the trusted set, whether or not it is a CA.
        if self.certificates.contains(leaf) {
            return is_usable(&fields, purpose, now).map_err(VerifyError::Listed);
        }
        let last_result = RefCell::new(None);
        let check = |path: &VerifiedPath<'_>| {
            let result = self.check_signers(path, purpose, now);
            let outcome = if result.is_ok() { Ok(()) } else { Err(webpki::Error::UnknownIssuer) };
            last_result.replace(Some(result));
            outcome
        };
        let usage = match purpose {
            Purpose::Client => KeyUsage::client_auth(),
            Purpose::Server => KeyUsage::server_auth(),
        };
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        let time =
            UnixTime::since_unix_epoch(Duration::from_secs(now.as_second().try_into().unwrap_or_default()));
        let found = parsed.verify_for_usage(
            algorithms,
            &self.anchors,
            intermediates,
            time,
            usage,
            None,
            Some(&check),
        );
        match (found.map(drop), last_result.into_inner()) {
            (Ok(()), Some(Ok(signers_end))) => match dates(&fields).1 {
                // webpki compares whole seconds, so it accepts a certificate for up to a second too long.
                end if end < now => Err(VerifyError::Expired(end)),
                end => Ok(end.min(signers_end)),
            },
            (_, Some(Err(verify_error))) => Err(verify_error),
            (found, _) => Err(found.map_or_else(
                |error| VerifyError::from_webpki(error, purpose),
                |()| VerifyError::UnknownIssuer,
            )),
        }
    }

    /// Checks each signer on a path, and returns the earliest expiry among the signers.
    fn check_signers(
        &self,
        path: &VerifiedPath<'_>,
        purpose: Purpose,
        now: Timestamp,
    ) -> Result<Timestamp, VerifyError> {
        // Anchors are compared by address, because a CA that was renewed with the same key has an equal
        // anchor.
        let root = self.anchors.iter().position(|anchor| std::ptr::eq(anchor, path.anchor()));
        let root = &self.certificates[root.ok_or(VerifyError::UnknownIssuer)?];
        let intermediates = path.intermediate_certificates().map(|certificate| certificate.der());
        let mut end = Timestamp::MAX;
        for (below, signer) in intermediates.chain([root.as_ref().into()]).enumerate() {
            let fields = inspect(&signer).ok_or_else(|| VerifyError::Other(Defect::Damaged.to_string()))?;
            let expires = may_sign(&fields, below, purpose, now)
                .map_err(|defect| VerifyError::Signer { subject: fields.subject().to_string(), defect })?;
            end = end.min(expires);
        }
        Ok(end)
    }
}

/// Checks a signer that has `below` intermediates under it, and returns the signer's expiry.
fn may_sign(
    fields: &X509Certificate<'_>,
    below: usize,
    purpose: Purpose,
    now: Timestamp,
) -> Result<Timestamp, Defect> {
    match fields.basic_constraints().map_err(|_| Defect::Damaged)?.map(|extension| extension.value) {
        // Roots that predate X.509 extensions are still in use.
        None if fields.version() != X509Version::V3 => {}
        Some(constraints) if constraints.ca => {
            if constraints.path_len_constraint.is_some_and(|most| below > most as usize) {
                return Err(Defect::PathTooLong);
            }
        }
        _ => return Err(Defect::NotCa),
    }
    if fields.key_usage().map_err(|_| Defect::Damaged)?.is_some_and(|usage| !usage.value.key_cert_sign()) {
        return Err(Defect::MayNotSign);
    }
    is_usable(fields, purpose, now)
}

/// Makes the checks that apply both to a signer and to a directly trusted certificate, and returns the
/// certificate's expiry.
fn is_usable(fields: &X509Certificate<'_>, purpose: Purpose, now: Timestamp) -> Result<Timestamp, Defect> {
    let (start, end) = dates(fields);
    if now < start {
        return Err(Defect::NotYetValid(start));
    }
    if end < now {
        return Err(Defect::Expired(end));
    }
    if let Some(usage) = fields.extended_key_usage().map_err(|_| Defect::Damaged)? {
        let is_named =
            if purpose == Purpose::Client { usage.value.client_auth } else { usage.value.server_auth };
        if !is_named && !usage.value.any {
            return Err(Defect::Purpose(purpose));
        }
    }
    let mut critical = fields.extensions().iter().filter(|extension| extension.critical);
    if !critical.all(|extension| is_known_to_go(extension.parsed_extension())) {
        return Err(Defect::CriticalExtension);
    }
    Ok(end)
}

fn is_known_to_go(extension: &ParsedExtension<'_>) -> bool {
    matches!(
        extension,
        ParsedExtension::BasicConstraints(_)
            | ParsedExtension::KeyUsage(_)
            | ParsedExtension::ExtendedKeyUsage(_)
            | ParsedExtension::SubjectAlternativeName(_)
            | ParsedExtension::NameConstraints(_)
            | ParsedExtension::CRLDistributionPoints(_)
            | ParsedExtension::CertificatePolicies(_)
            | ParsedExtension::PolicyMappings(_)
            | ParsedExtension::PolicyConstraints(_)
            | ParsedExtension::InhibitAnyPolicy(_)
    )
}
