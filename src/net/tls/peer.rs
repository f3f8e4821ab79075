//! The client certificate of an open connection. The certificate is verified against the current policy,
//! which may have changed since the handshake.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use x509_parser::{
    asn1_rs::Tag,
    prelude::{AttributeTypeAndValue, X509Certificate},
};

use super::{
    error::{Purpose, VerifyError},
    pem,
    policy::ClientPolicy,
};
use crate::common::{
    config::Requirement,
    identity::{Claims, ExtraKey, IdentityError},
    refusal::{Reason, Refusal},
};

/// The attribute of a subject that Kubernetes reads as the uid.
const UID_OID: &str = "1.3.6.1.4.1.57683.2";

/// How long a failed verification is cached, so that an untrusted certificate is not verified again on each
/// request.
const DISTRUST_LASTS: SignedDuration = SignedDuration::from_secs(10);

pub struct PeerCertificate {
    certificate: Option<ClientCertificate>,
    was_asked_for: bool,
}

/// A certificate that a client presented.
pub struct ClientCertificate {
    /// The common name, the organizations and the uid, as the apiserver reads them.
    pub claims: Result<Arc<Claims>, IdentityError>,
    /// The start of the certificate's validity.
    pub valid_from: Option<Timestamp>,
    leaf: CertificateDer<'static>,
    intermediates: Vec<CertificateDer<'static>>,
    /// The cached result. The signatures are verified again only when the policy changes or the result
    /// expires.
    verified: Mutex<Option<VerifiedChain>>,
}

struct VerifiedChain {
    by: Arc<ClientPolicy>,
    result: Result<(), VerifyError>,
    until: Timestamp,
    was_ever_trusted: bool,
}

impl ClientCertificate {
    /// Returns the earliest expiry on the certificate's path.
    pub fn expires_at(&self) -> Timestamp {
        self.verified.lock().as_ref().map_or(Timestamp::MIN, |verified| verified.until)
    }

    fn verify(&self, policy: &Arc<ClientPolicy>, now: Timestamp) -> Result<(), VerifyError> {
        let mut verified = self.verified.lock();
        if let Some(last) =
            verified.as_ref().filter(|last| Arc::ptr_eq(&last.by, policy) && now <= last.until)
        {
            return last.result.clone();
        }
        let trusted_until = policy.authorities.verify(&self.leaf, &self.intermediates, Purpose::Client, now);
        let was_ever_trusted =
            trusted_until.is_ok() || verified.as_ref().is_some_and(|last| last.was_ever_trusted);
        let until = *trusted_until.as_ref().unwrap_or(&(now + DISTRUST_LASTS));
        let result = trusted_until.map(drop);
        *verified =
            Some(VerifiedChain { by: policy.clone(), result: result.clone(), until, was_ever_trusted });
        result
    }

    fn was_ever_trusted(&self) -> bool {
        self.verified.lock().as_ref().is_some_and(|last| last.was_ever_trusted)
    }
}

impl PeerCertificate {
    /// Takes the `chain` from a handshake that was made under `policy`. The chain does not count as verified,
    /// because rustls does not verify the chain of a resumed session.
    pub fn new(chain: Option<&[CertificateDer<'static>]>, policy: &Arc<ClientPolicy>) -> Self {
        let certificate = chain.and_then(|chain| {
            let (leaf, intermediates) = chain.split_first()?;
            let parsed = pem::inspect(leaf).ok_or(IdentityError::Empty("certificate's subject"));
            Some(ClientCertificate {
                valid_from: parsed.as_ref().ok().map(|parsed| pem::dates(parsed).0),
                claims: parsed.and_then(|parsed| subject(leaf, &parsed)).map(Arc::new),
                leaf: leaf.clone(),
                intermediates: intermediates.to_vec(),
                verified: Mutex::default(),
            })
        });
        Self { certificate, was_asked_for: policy.requirement != Requirement::None }
    }

    /// Returns the memory that the chain occupies, here and in rustls.
    pub fn bytes(&self) -> usize {
        let chain = self.certificate.iter().flat_map(|shown| shown.intermediates.iter().chain([&shown.leaf]));
        2 * chain.map(|certificate| certificate.len()).sum::<usize>()
    }

    pub fn was_shown(&self) -> bool {
        self.certificate.is_some()
    }

    /// Returns whether `policy` asks for a client certificate and this connection's handshake did not.
    pub fn predates(&self, policy: &ClientPolicy) -> bool {
        !self.was_asked_for && policy.requirement != Requirement::None
    }

    /// Returns whether the connection was acceptable earlier and no longer is. The client may present a valid
    /// certificate in a new handshake.
    pub fn has_lapsed(&self, policy: &Arc<ClientPolicy>, now: Timestamp) -> bool {
        let is_stray = |certificate: &ClientCertificate| {
            policy.requirement == Requirement::Optional && !certificate.was_ever_trusted()
        };
        self.check(policy, now).is_err() && !self.certificate.as_ref().is_some_and(is_stray)
    }

    /// Checks the certificate for one request. An optional certificate is ignored if the request has a token.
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

    /// Returns the verified certificate, if there is one, or the reason why this connection may no longer be
    /// used.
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
        certificate.verify(policy, now).map_err(|verify_error| {
            let not = if certificate.was_ever_trusted() || policy.requirement == Requirement::Required {
                "no longer"
            } else {
                "not"
            };
            refusal(format!("the client certificate is {not} trusted: {verify_error}"))
        })?;
        Ok(Some(certificate))
    }
}

fn subject(leaf: &CertificateDer<'_>, parsed: &X509Certificate<'_>) -> Result<Claims, IdentityError> {
    // A value that is not text is read as empty, which is not a valid name. Go uses the last common name.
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

/// Decodes an attribute's value, including the encodings that Windows and older CAs use. Returns an empty
/// string if the value is not text.
fn text(attribute: &AttributeTypeAndValue<'_>) -> String {
    let bytes = attribute.as_slice();
    match (attribute.attr_value().tag(), bytes.as_chunks()) {
        (Tag::BmpString, (pairs, [])) => {
            let units: Vec<_> = pairs.iter().copied().map(u16::from_be_bytes).collect();
            String::from_utf16(units.strip_suffix(&[0]).unwrap_or(&units)).unwrap_or_default()
        }
        // In practice a TeletexString holds UTF-8 or Latin-1.
        (Tag::TeletexString, _) => str::from_utf8(bytes)
            .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), String::from),
        _ => attribute.as_str().unwrap_or_default().into(),
    }
}
