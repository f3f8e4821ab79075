//! The client certificate of an open connection, judged by the rules in force now rather than
//! those at its handshake.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::{
    pki_types::{CertificateDer, UnixTime},
    server::danger::ClientCertVerifier,
};

use super::pem;
use crate::{
    config::Requirement,
    identity::{Claims, ExtraKey, IdentityError},
    refusal::{Reason, Refusal},
};

pub struct PeerCertificate {
    certificate: Option<ClientCertificate>,
    was_asked_for: bool,
}

/// Whoever showed a certificate.
pub struct ClientCertificate {
    pub expires_at: Timestamp,
    /// The common name and the organizations, as the apiserver reads them.
    pub claims: Result<Arc<Claims>, IdentityError>,
    leaf: CertificateDer<'static>,
    intermediates: Vec<CertificateDer<'static>>,
    /// The last policy that verified the chain; signatures are checked again only under another.
    verified_by: Mutex<Arc<ClientPolicy>>,
}

impl PeerCertificate {
    /// Takes the `chain` from a handshake that `policy` completed.
    pub fn new(chain: Option<&[CertificateDer<'static>]>, policy: &Arc<ClientPolicy>) -> Self {
        let certificate = chain.and_then(|chain| {
            let (leaf, intermediates) = chain.split_first()?;
            let now = Timestamp::now();
            Some(ClientCertificate {
                // One that had already expired was a spare, which the handshake cannot have used.
                expires_at: chain
                    .chunks(1)
                    .map(pem::earliest_expiry)
                    .filter(|&end| end >= now)
                    .min()
                    .unwrap_or(now),
                claims: subject(leaf).map(Arc::new),
                leaf: leaf.clone(),
                intermediates: intermediates.to_vec(),
                verified_by: Mutex::new(policy.clone()),
            })
        });
        Self { certificate, was_asked_for: policy.requirement != Requirement::None }
    }

    pub fn was_shown(&self) -> bool {
        self.certificate.is_some()
    }

    /// Whether a new handshake might bring a certificate that this one never asked for.
    pub fn predates(&self, policy: &ClientPolicy) -> bool {
        !self.was_asked_for && policy.requirement != Requirement::None
    }

    /// The verified certificate, if there is one, or why this connection may no longer be used.
    pub fn check(
        &self,
        policy: &Arc<ClientPolicy>,
        now: Timestamp,
    ) -> Result<Option<&ClientCertificate>, Refusal> {
        let refusal = |message: String| Refusal::new(Reason::InvalidCertificate, message);
        let certificate = match (policy.requirement, &self.certificate) {
            (Requirement::None, _) | (Requirement::Optional, None) => return Ok(None),
            (Requirement::Required, None) => {
                return Err(refusal(
                    "a client certificate is now required, and this connection has none".into(),
                ));
            }
            (_, Some(certificate)) => certificate,
        };
        if certificate.expires_at < now {
            return Err(refusal(format!("the client certificate expired at {}", certificate.expires_at)));
        }
        let mut verified_by = certificate.verified_by.lock();
        if !Arc::ptr_eq(&verified_by, policy) {
            let verdict = policy.verify(&certificate.leaf, &certificate.intermediates);
            verdict
                .map_err(|error| refusal(format!("the client certificate is no longer trusted: {error}")))?;
            *verified_by = policy.clone();
        }
        Ok(Some(certificate))
    }
}

fn subject(leaf: &CertificateDer<'_>) -> Result<Claims, IdentityError> {
    let parsed = pem::inspect(leaf).ok_or(IdentityError::Empty("certificate's subject"))?;
    // What is not text reads as empty, which no name may be. Go takes the last common name.
    let user = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    let groups = parsed.subject().iter_organization().map(|group| group.as_str().unwrap_or_default());
    let id = format!("X509SHA256={}", hex::encode(digest(&SHA256, leaf)));
    Claims::new(user.unwrap_or_default(), groups)?.with_extra(ExtraKey::CREDENTIAL_ID, &id)
}

/// What is asked of client certificates; kept so that open connections can be judged again.
pub struct ClientPolicy {
    pub requirement: Requirement,
    pub(super) verifier: Arc<dyn ClientCertVerifier>,
}

impl ClientPolicy {
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
    ) -> Result<(), rustls::Error> {
        self.verifier.verify_client_cert(leaf, rest, UnixTime::now()).map(drop)
    }
}
