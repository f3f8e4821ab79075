//! Checking the endpoint's certificate: its issuer, its names and its validity period.

use std::net::IpAddr;

use jiff::Timestamp;
use rustls::{client::verify_server_name, pki_types::CertificateDer, server::ParsedCertificate};
use x509_parser::prelude::{GeneralName, X509Certificate};

use super::target::{ClientContext, WRITE_CA};
use crate::{
    common::util::text::some_of,
    doctor::finding::{Finding, expiry},
    net::tls::{
        Authorities, Purpose, VerifyError,
        client::Trust,
        pem::{dates, inspect},
    },
};

const CA: &str = "client.ca";
const REISSUE: &str = "give ace-proxy a new serving certificate; it is reloaded without a restart";

struct PresentedCertificate<'a> {
    chain: &'a [CertificateDer<'a>],
    leaf: ParsedCertificate<'a>,
    fields: X509Certificate<'a>,
}

pub fn examine(target: &ClientContext, chain: &[CertificateDer<'_>]) -> Vec<Finding> {
    let Trust::Roots(roots) = &target.endpoint.trust else {
        let message = "insecure-skip-tls-verify is set, so the token goes to whoever answers";
        return vec![Finding::warn(CA, message, WRITE_CA)];
    };
    let shown = chain.first().and_then(|leaf| {
        Some(PresentedCertificate { chain, leaf: leaf.try_into().ok()?, fields: inspect(leaf)? })
    });
    let Some(shown) = shown else {
        return vec![Finding::fail(CA, "the server's certificate is not well-formed X.509 v3", REISSUE)];
    };
    vec![shown.signer(roots), shown.name(target), shown.validity()]
}

impl PresentedCertificate<'_> {
    fn signer(&self, roots: &Authorities) -> Finding {
        let issuer = self.fields.issuer();

        let message = match (self.verify(roots), roots.in_file()) {
            (Ok(()), _) => {
                return Finding::ok(CA, format!("the certificate is signed by a trusted CA, {issuer}"));
            }
            (Err(verify_error @ VerifyError::Signer { .. }), _) => {
                return Finding::fail(
                    CA,
                    verify_error.to_string(),
                    "have a valid CA sign the serving certificate, and put that CA in the kubeconfig",
                );
            }
            // A self-signed CA certificate is not wrong; it is only missing from the kubeconfig.
            (Err(VerifyError::MarkedAsCa), _) if issuer != self.fields.subject() => {
                return Finding::fail(CA, VerifyError::MarkedAsCa.to_string(), REISSUE);
            }
            (Err(verify_error), _)
                if !matches!(verify_error, VerifyError::UnknownIssuer | VerifyError::MarkedAsCa) =>
            {
                return Finding::fail(
                    CA,
                    format!("the certificate chain is refused: {verify_error}"),
                    REISSUE,
                );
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

    fn verify(&self, roots: &Authorities) -> Result<(), VerifyError> {
        // The leaf's dates have their own finding, and must not hide a wrong CA.
        let (start, end) = dates(&self.fields);
        roots
            .verify(&self.chain[0], &self.chain[1..], Purpose::Server, Timestamp::now().min(end).max(start))
            .map(drop)
    }

    fn name(&self, target: &ClientContext) -> Finding {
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
        let (start, end) = dates(&self.fields);
        if Timestamp::now() < start {
            return Finding::fail(
                CHECK,
                format!("the certificate is not valid before {start}"),
                "check this machine's clock",
            );
        }
        expiry(CHECK, "the certificate", end, REISSUE)
    }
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
