//! Connecting to the endpoint, and explaining the ways in which an address can be wrong.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::AlertDescription;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::target::ClientContext;
use crate::{
    common::util::text::chain,
    doctor::{finding::Finding, plaintext},
    net::{
        outbound::{DialError, Dialer, OutboundSocket, fetch::tls_error},
        tls::{Authorities, Purpose, VerifyError, client::Trust},
    },
};

pub const CHECK: &str = "client.connection";
pub const FIX_PORT: &str = "the server must be the host and port of ace-proxy's `listen` address, or of its Service; Rancher writes port 6443 for a node, and 443 for an FQDN that names none";

/// Connects as kubectl would, but accepts any certificate, so that all of the certificate's problems can be
/// reported.
pub async fn open(target: &ClientContext) -> Result<TlsStream<OutboundSocket>, Finding> {
    let mut endpoint = target.endpoint.clone();
    endpoint.trust = Trust::Anyone;
    let address = endpoint.address();
    let route = endpoint.proxy_url().map(|url| format!(" through the proxy {url}")).unwrap_or_default();
    match Dialer::new(&Arc::new(endpoint), target.certificate.clone()).http1().await {
        Ok(Either::Left(tls)) => Ok(tls),
        Ok(Either::Right(_)) => unreachable!("a target's endpoint has TLS"),
        Err(DialError::Tls(error)) => {
            let mismatch = plaintext::proxy_protocol_mismatch(CHECK, &target.endpoint).await;
            Err(mismatch.unwrap_or_else(|| broken(target, &error)))
        }
        Err(error @ DialError::TlsTimeout) => {
            Err(Finding::fail(CHECK, format!("{address}: {error}"), FIX_PORT))
        }
        Err(error) => {
            let message = format!("cannot connect to {address}{route}: {}", chain(&error));
            let remedy = format!("check the name, firewalls, and that ace-proxy is running; {FIX_PORT}");
            Err(Finding::fail(CHECK, message, remedy))
        }
    }
}

/// Explains a broken connection. Under TLS 1.3 a refused client certificate shows only at the first request,
/// so that case is handled here too.
pub fn broken(target: &ClientContext, error: &(dyn std::error::Error + 'static)) -> Finding {
    use AlertDescription::*;
    let address = target.endpoint.address();
    let certificate = |problem: &str| certificate_failure(target, problem);
    match tls_error(error) {
        Some(rustls::Error::InvalidMessage(_)) => {
            let message = format!(
                "{address} does not speak TLS, so the port is wrong: it may be ace-proxy's admin port"
            );
            Finding::fail(CHECK, message, FIX_PORT)
        }
        Some(rustls::Error::AlertReceived(CertificateRequired)) => {
            certificate("requires a client certificate")
        }
        Some(rustls::Error::AlertReceived(
            alert @ (BadCertificate
            | CertificateExpired
            | CertificateUnknown
            | DecryptError
            | UnknownCA
            | UnsupportedCertificate),
        )) => {
            let cause = own_problem(target)
                .map_or_else(|| format!(" ({alert:?})"), |verify_error| format!(": {verify_error}"));
            certificate(&format!("refuses the client certificate{cause}"))
        }
        _ => Finding::fail(CHECK, format!("the connection to {address} broke: {}", chain(error)), FIX_PORT),
    }
}

pub fn certificate_failure(target: &ClientContext, problem: &str) -> Finding {
    let remedy = "give the kubeconfig's user a client-certificate and client-key from the CA in the proxy's tls.clientCAFile";
    Finding::fail("client.certificate", format!("{} {problem}", target.endpoint.address()), remedy)
}

/// Returns a problem with the user's certificate that does not depend on its issuer. A TLS alert does not
/// name the problem.
fn own_problem(target: &ClientContext) -> Option<VerifyError> {
    let (leaf, intermediates) = target.certificate.as_ref()?.cert.split_first()?;
    let result = Authorities::default().verify(leaf, intermediates, Purpose::Client, Timestamp::now());
    result.err().filter(|verify_error| *verify_error != VerifyError::UnknownIssuer)
}
