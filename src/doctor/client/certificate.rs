//! The endpoint's certificate: who signed it, whom it names, and how long it lasts.

use std::net::IpAddr;

use jiff::Timestamp;
use rustls::{
    CertificateError,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::prelude::{GeneralName, X509Certificate};

use super::target::{Target, WRITE_CA};
use crate::{
    doctor::finding::{Finding, expiry, some_of},
    tls::{
        client::{Roots, Trust},
        pem::inspect,
    },
};

const CA: &str = "client.ca";
const REISSUE: &str = "give ace-proxy a new serving certificate; it is reloaded without a restart";

struct Shown<'a> {
    chain: &'a [CertificateDer<'a>],
    leaf: ParsedCertificate<'a>,
    fields: X509Certificate<'a>,
}

pub fn examine(target: &Target, chain: &[CertificateDer<'_>]) -> Vec<Finding> {
    let Trust::Roots(roots) = &target.endpoint.trust else {
        let message = "insecure-skip-tls-verify is set, so the token goes to whoever answers";
        return vec![Finding::warn(CA, message, WRITE_CA)];
    };
    let shown = chain
        .first()
        .and_then(|leaf| Some(Shown { chain, leaf: leaf.try_into().ok()?, fields: inspect(leaf)? }));
    let Some(shown) = shown else {
        return vec![Finding::fail(CA, "the server's certificate is not well-formed X.509 v3", REISSUE)];
    };
    vec![shown.signer(roots), shown.name(target), shown.validity()]
}

impl Shown<'_> {
    fn signer(&self, roots: &Roots) -> Finding {
        let issuer = self.fields.issuer();

        let message = match (self.verify(roots), roots.listed.as_slice()) {
            (Ok(()), _) => {
                return Finding::ok(CA, format!("the certificate is signed by a trusted CA, {issuer}"));
            }
            (Err(rustls::Error::InvalidCertificate(error)), _) if !is_distrust(&error) => {
                return Finding::fail(CA, format!("the certificate chain is refused: {error}"), REISSUE);
            }
            (Err(_), []) => {
                format!(
                    "the kubeconfig has no CA (certificate-authority-data), and this machine does not trust the certificate's issuer, {issuer}"
                )
            }
            (Err(_), listed) => {
                let subjects: Vec<_> =
                    listed.iter().filter_map(inspect).map(|ca| ca.subject().to_string()).collect();
                format!(
                    "the kubeconfig's CA ({}) did not sign the certificate, whose issuer is {issuer}: the CA is wrong, the server leaves out an intermediate, or this is another server's port",
                    some_of(&subjects)
                )
            }
        };
        Finding::fail(CA, message, WRITE_CA)
    }

    fn verify(&self, roots: &Roots) -> Result<(), rustls::Error> {
        // Go, and so kubectl, takes a certificate that is itself among the trusted ones.
        if roots.listed.contains(&self.chain[0]) {
            return Ok(());
        }

        // The leaf's own dates have a finding of their own, and must not hide a wrong CA.
        let (start, end) = self.dates();
        let at = Timestamp::now().min(end).max(start).as_second().try_into().unwrap_or_default();
        let at = UnixTime::since_unix_epoch(std::time::Duration::from_secs(at));
        let algorithms = default_provider();
        let algorithms = algorithms.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&self.leaf, &roots.store, &self.chain[1..], at, algorithms)
    }

    fn name(&self, target: &Target) -> Finding {
        const CHECK: &str = "client.name";
        let wanted = target.endpoint.server_name.to_str();
        if verify_server_name(&self.leaf, &target.endpoint.server_name).is_ok() {
            return Finding::ok(CHECK, format!("the certificate names {wanted}"));
        }
        let extension = self.fields.subject_alternative_name().ok().flatten();
        let names: Vec<_> =
            extension.iter().flat_map(|it| &it.value.general_names).filter_map(host).collect();
        let held = if names.is_empty() { "no subject alternative name".into() } else { some_of(&names) };
        Finding::fail(
            CHECK,
            format!("the name {wanted} is missing from the certificate, which has {held}"),
            format!("add {wanted} to ace-proxy's certificate, or connect by a name that it has"),
        )
    }

    fn validity(&self) -> Finding {
        const CHECK: &str = "client.expiry";
        let (start, end) = self.dates();
        if Timestamp::now() < start {
            return Finding::fail(
                CHECK,
                format!("the certificate is not valid before {start}"),
                "check this machine's clock",
            );
        }
        expiry(CHECK, "the certificate", end, REISSUE)
    }

    fn dates(&self) -> (Timestamp, Timestamp) {
        let validity = self.fields.validity();
        let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        (time(validity.not_before.timestamp()), time(validity.not_after.timestamp()))
    }
}

/// A signature fails where a CA was made anew under its old name. `Other` is a self-signed CA used as a leaf.
fn is_distrust(error: &CertificateError) -> bool {
    matches!(
        error,
        CertificateError::UnknownIssuer | CertificateError::BadSignature | CertificateError::Other(_)
    )
}

fn host(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_string())
        }
        _ => None,
    }
}
