//! The client certificate of an open connection, judged by the rules in force now rather than
//! those at its handshake.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;

use super::{
    distrust::{Distrust, Purpose},
    pem,
    policy::ClientPolicy,
};
use crate::{
    config::Requirement,
    identity::{Claims, ExtraKey, IdentityError},
    refusal::{Reason, Refusal},
};

/// The attribute of a subject that Kubernetes reads as the uid.
const UID_OID: &str = "1.3.6.1.4.1.57683.2";

pub struct PeerCertificate {
    certificate: Option<ClientCertificate>,
    was_asked_for: bool,
}

/// Whoever showed a certificate.
pub struct ClientCertificate {
    /// The common name, the organizations and the uid, as the apiserver reads them.
    pub claims: Result<Arc<Claims>, IdentityError>,
    leaf: CertificateDer<'static>,
    intermediates: Vec<CertificateDer<'static>>,
    /// Signatures are checked again only under another policy, or once a certificate on the path has expired.
    verified: Mutex<Option<Verified>>,
}

struct Verified {
    by: Arc<ClientPolicy>,
    until: Timestamp,
}

impl ClientCertificate {
    /// When the first certificate on its path expires.
    pub fn expires_at(&self) -> Timestamp {
        self.verified.lock().as_ref().map_or(Timestamp::MIN, |verified| verified.until)
    }

    fn verify(&self, policy: &Arc<ClientPolicy>, now: Timestamp) -> Result<(), Distrust> {
        let mut verified = self.verified.lock();
        if !verified.as_ref().is_some_and(|last| Arc::ptr_eq(&last.by, policy) && now <= last.until) {
            let until = policy.authorities.verify(&self.leaf, &self.intermediates, Purpose::Client, now)?;
            *verified = Some(Verified { by: policy.clone(), until });
        }
        Ok(())
    }
}

impl PeerCertificate {
    /// Takes the `chain` from a handshake that `policy` completed. It does not count as verified: a resumed
    /// session brings its chain along unchecked.
    pub fn new(chain: Option<&[CertificateDer<'static>]>, policy: &Arc<ClientPolicy>) -> Self {
        let certificate = chain.and_then(|chain| {
            let (leaf, intermediates) = chain.split_first()?;

            Some(ClientCertificate {
                claims: subject(leaf).map(Arc::new),
                leaf: leaf.clone(),
                intermediates: intermediates.to_vec(),
                verified: Mutex::default(),
            })
        });
        Self { certificate, was_asked_for: policy.requirement != Requirement::None }
    }

    /// What the chain takes, here and in rustls.
    pub fn bytes(&self) -> usize {
        let chain = self.certificate.iter().flat_map(|shown| shown.intermediates.iter().chain([&shown.leaf]));
        2 * chain.map(|certificate| certificate.len()).sum::<usize>()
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
        certificate.verify(policy, now).map_err(|distrust| {
            refusal(format!("the client certificate is no longer trusted: {distrust}"))
        })?;
        Ok(Some(certificate))
    }
}

fn subject(leaf: &CertificateDer<'_>) -> Result<Claims, IdentityError> {
    let parsed = pem::inspect(leaf).ok_or(IdentityError::Empty("certificate's subject"))?;
    // What is not text reads as empty, which no name may be. Go takes the last common name.
    let user = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    let groups = parsed.subject().iter_organization().map(|group| group.as_str().unwrap_or_default());
    let id = format!("X509SHA256={}", hex::encode(digest(&SHA256, leaf)));
    let claims = Claims::new(user.unwrap_or_default(), groups)?.with_extra(ExtraKey::CREDENTIAL_ID, &id)?;
    let mut uids = parsed
        .subject()
        .iter_attributes()
        .filter(|attribute| attribute.attr_type().to_id_string() == UID_OID);
    match (uids.next(), uids.next()) {
        (None, _) => Ok(claims),
        (Some(uid), None) => claims.with_uid(uid.as_str().unwrap_or_default()),
        (Some(_), Some(_)) => Err(IdentityError::Repeated("uid")),
    }
}
