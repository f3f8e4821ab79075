//! The client certificate of an open connection, judged by the rules in force now rather than
//! those at its handshake.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use x509_parser::{asn1_rs::Tag, prelude::AttributeTypeAndValue};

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

/// How long a certificate stays refused unexamined, so that a stray one costs nothing on each request.
const DISTRUST_LASTS: SignedDuration = SignedDuration::from_secs(10);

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
    /// Signatures are checked again only under another policy, or once the verdict has run out.
    verified: Mutex<Option<Verified>>,
}

struct Verified {
    by: Arc<ClientPolicy>,
    verdict: Result<(), Distrust>,
    until: Timestamp,
    was_ever_trusted: bool,
}

impl ClientCertificate {
    /// When the first certificate on its path expires.
    pub fn expires_at(&self) -> Timestamp {
        self.verified.lock().as_ref().map_or(Timestamp::MIN, |verified| verified.until)
    }

    fn verify(&self, policy: &Arc<ClientPolicy>, now: Timestamp) -> Result<(), Distrust> {
        let mut verified = self.verified.lock();
        if let Some(last) =
            verified.as_ref().filter(|last| Arc::ptr_eq(&last.by, policy) && now <= last.until)
        {
            return last.verdict.clone();
        }
        let trusted_until = policy.authorities.verify(&self.leaf, &self.intermediates, Purpose::Client, now);
        let was_ever_trusted =
            trusted_until.is_ok() || verified.as_ref().is_some_and(|last| last.was_ever_trusted);
        let until = *trusted_until.as_ref().unwrap_or(&(now + DISTRUST_LASTS));
        let verdict = trusted_until.map(drop);
        *verified = Some(Verified { by: policy.clone(), verdict: verdict.clone(), until, was_ever_trusted });
        verdict
    }

    fn was_ever_trusted(&self) -> bool {
        self.verified.lock().as_ref().is_some_and(|last| last.was_ever_trusted)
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

    /// Whether the connection was in good standing, and no longer is. A new handshake may bring a better certificate.
    pub fn has_lapsed(&self, policy: &Arc<ClientPolicy>, now: Timestamp) -> bool {
        let is_stray = |certificate: &ClientCertificate| {
            policy.requirement == Requirement::Optional && !certificate.was_ever_trusted()
        };
        self.check(policy, now).is_err() && !self.certificate.as_ref().is_some_and(is_stray)
    }

    /// Checks the certificate of a request. Where it is optional, it does not matter to a request that `has_token`.
    pub fn beside(
        &self,
        has_token: bool,
        policy: &Arc<ClientPolicy>,
        now: Timestamp,
    ) -> Result<Option<&ClientCertificate>, Refusal> {
        if has_token && policy.requirement == Requirement::Optional {
            Ok(None)
        } else {
            self.check(policy, now)
        }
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
            let not = if certificate.was_ever_trusted() || policy.requirement == Requirement::Required {
                "no longer"
            } else {
                "not"
            };
            refusal(format!("the client certificate is {not} trusted: {distrust}"))
        })?;
        Ok(Some(certificate))
    }
}

fn subject(leaf: &CertificateDer<'_>) -> Result<Claims, IdentityError> {
    let parsed = pem::inspect(leaf).ok_or(IdentityError::Empty("certificate's subject"))?;
    // What is not text reads as empty, which no name may be. Go takes the last common name.
    let user = parsed.subject().iter_common_name().last().map(text);
    let groups = parsed.subject().iter_organization().map(text);
    let id = format!("X509SHA256={}", hex::encode(digest(&SHA256, leaf)));
    let claims = Claims::new(&user.unwrap_or_default(), groups)?.with_extra(ExtraKey::CREDENTIAL_ID, &id)?;
    let mut uids = parsed
        .subject()
        .iter_attributes()
        .filter(|attribute| attribute.attr_type().to_id_string() == UID_OID);
    match (uids.next(), uids.next()) {
        (None, _) => Ok(claims),
        (Some(uid), None) => claims.with_uid(&text(uid)),
        (Some(_), Some(_)) => Err(IdentityError::Repeated("uid")),
    }
}

/// An attribute's value, also in the encodings of Windows' and older CAs. Empty if it is not text.
fn text(attribute: &AttributeTypeAndValue<'_>) -> String {
    let bytes = attribute.as_slice();
    match (attribute.attr_value().tag(), bytes.as_chunks()) {
        (Tag::BmpString, (pairs, [])) => {
            let units: Vec<_> = pairs.iter().copied().map(u16::from_be_bytes).collect();
            String::from_utf16(units.strip_suffix(&[0]).unwrap_or(&units)).unwrap_or_default()
        }
        // In practice it holds UTF-8, or else Latin-1.
        (Tag::TeletexString, _) => str::from_utf8(bytes)
            .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), String::from),
        _ => attribute.as_str().unwrap_or_default().into(),
    }
}
