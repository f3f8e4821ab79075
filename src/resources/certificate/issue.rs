//! Making a CA and a serving certificate.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, SanType, date_time_ymd,
};
use x509_parser::{pem::parse_x509_pem, prelude::GeneralName};

use crate::common::util::names::random_hex;

const LIFETIME: SignedDuration = SignedDuration::from_hours(3650 * 24);
/// The remaining lifetime at which a serving certificate is issued again.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_hours(365 * 24);

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub(super) struct PemPair {
    pub certificate: String,
    pub key: String,
}

/// Makes a CA. Clients choose among CAs by subject, so no two may share one, in this cluster or any other.
pub(super) fn new_authority(generation: u32) -> Result<PemPair, rcgen::Error> {
    let mut parameters = parameters(&format!("ace-proxy CA {generation} {}", random_hex::<5>()), &[])?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages.push(KeyUsagePurpose::KeyCertSign);
    let key = KeyPair::generate()?;
    Ok(PemPair { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

pub(super) fn new_serving(names: &[String], authority: &PemPair) -> Result<PemPair, rcgen::Error> {
    let mut parameters = parameters("ace-proxy", names)?;
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    parameters.use_authority_key_identifier_extension = true;
    let issuer = Issuer::from_ca_cert_pem(&authority.certificate, KeyPair::from_pem(&authority.key)?)?;
    let key = KeyPair::generate()?;
    Ok(PemPair { certificate: parameters.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}

fn parameters(common_name: &str, names: &[String]) -> Result<CertificateParams, rcgen::Error> {
    let midnight = |offset: SignedDuration| {
        let date = (Timestamp::now() + offset).to_zoned(TimeZone::UTC).date();
        date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
    };
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    // The certificate is valid from the day before, because a client's clock may be behind.
    parameters.not_before = midnight(SignedDuration::from_hours(-24));
    parameters.not_after = midnight(LIFETIME);
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(parameters)
}

/// Returns whether `authority` issued the `serving` certificate for exactly these names, and it is far from expiry.
pub(super) fn is_current(serving: &PemPair, names: &[String], authority: &PemPair) -> bool {
    let check = || {
        let [leaf, signer] =
            [serving, authority].map(|pair| parse_x509_pem(pair.certificate.as_bytes()).ok());
        let (leaf, signer) = (leaf?.1, signer?.1);
        let (leaf, signer) = (leaf.parse_x509().ok()?, signer.parse_x509().ok()?);
        let covered =
            leaf.subject_alternative_name().ok()??.value.general_names.iter().map(|name| match *name {
                GeneralName::DNSName(name) => Some(SanType::DnsName(name.try_into().ok()?)),
                GeneralName::IPAddress(bytes) => {
                    let v4 = <[u8; 4]>::try_from(bytes).map(Into::into);
                    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(Into::into)).ok().map(SanType::IpAddress)
                }
                _ => None,
            });
        let wanted = CertificateParams::new(names).ok()?.subject_alt_names;
        Some(
            leaf.issuer() == signer.subject()
                && covered.collect::<Option<HashSet<_>>>()? == wanted.into_iter().collect()
                && leaf.validity().not_after.timestamp() > (Timestamp::now() + RENEWAL_MARGIN).as_second(),
        )
    };
    check().unwrap_or(false)
}
