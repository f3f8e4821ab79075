//! The configured issuers, and verifying a token against them.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use jiff::Timestamp;

use super::{
    cache::VerifiedCache,
    error::invalid,
    file::{self, IssuersError, JwtAuthenticator},
    keyring::Keyring,
    naming,
    payload::Payload,
    rules::Rules,
    token::SignedToken,
    verified::{Digest, Signed, Verified},
};
use crate::{identity::Claims, refusal::Refusal, util::files::Files};

struct Issuer {
    entry: JwtAuthenticator,
    rules: Arc<Rules>,
    keyring: Arc<Keyring>,
}

/// One version of the file. Every reload builds a new one.
#[derive(Default)]
pub struct Issuers {
    by_url: BTreeMap<String, Issuer>,
    cache: VerifiedCache,
}

impl Issuers {
    /// Reads the file through `files`. Contacts nothing. Keys carry over from `previous` where an issuer is unchanged.
    pub fn load(path: &Path, files: &mut Files, previous: Option<&Self>) -> Result<Self, IssuersError> {
        let issuers = file::read(path, files, |entry| {
            let previous = previous.and_then(|previous| previous.by_url.get(&entry.issuer.url));
            let keyring = match previous {
                Some(old) if old.entry.issuer.has_same_keys(&entry.issuer) => old.keyring.clone(),
                _ => Arc::new(Keyring::new(&entry.issuer)?),
            };
            let rules = match previous {
                Some(old) if old.entry == entry => old.rules.clone(),
                _ => Arc::new(Rules::compile(&entry)?),
            };
            Ok((entry.issuer.url.clone(), Issuer { entry, rules, keyring }))
        })?;
        Ok(Self { by_url: issuers.into_iter().collect(), cache: VerifiedCache::default() })
    }

    /// Starts fetching keys in the background on the current runtime, until this is dropped.
    pub fn start(&self) {
        self.by_url.values().for_each(|issuer| issuer.keyring.start());
    }

    /// Asks every issuer for its keys, once: its URL, and how many are usable or why none came.
    pub async fn probe(&self) -> Vec<(&str, Result<usize, String>)> {
        let probes =
            self.by_url.iter().map(async |(url, issuer)| (url.as_str(), issuer.keyring.probe().await));
        futures_util::future::join_all(probes).await
    }

    /// `None` if the token does not name one of these issuers, and so may be passed through.
    pub async fn verify(&self, token: &str, now: Timestamp) -> Option<Result<Arc<Verified>, Refusal>> {
        if self.by_url.is_empty() {
            return None;
        }
        let digest = Digest::of(token);
        if let Some(verified) = self.cache.get(&digest)
            && now < verified.expires_at
            && self.by_url.get(&verified.signed.issuer)?.keyring.holds(&verified.signed.key)
        {
            return Some(Ok(verified));
        }
        let issuer = naming::issuers(token).iter().find_map(|url| self.by_url.get(url))?;
        Some(Box::pin(self.verify_anew(issuer, token, digest, now)).await)
    }

    async fn verify_anew(
        &self,
        issuer: &Issuer,
        token: &str,
        digest: Digest,
        now: Timestamp,
    ) -> Result<Arc<Verified>, Refusal> {
        let token = SignedToken::parse(token)?;
        let key = issuer.keyring.signer_of(&token).await?;
        let signed = Signed { digest, issuer: issuer.entry.issuer.url.clone(), key, payload: token.payload };
        let payload = Payload::parse(&signed.payload)?;
        let expires_at = payload.valid_until(now)?;
        self.judge(issuer, Arc::new(signed), &payload, expires_at)
    }

    fn judge(
        &self,
        issuer: &Issuer,
        signed: Arc<Signed>,
        payload: &Payload,
        expires_at: Timestamp,
    ) -> Result<Arc<Verified>, Refusal> {
        payload.check_parties(&issuer.entry.issuer)?;
        let claims = Arc::new(issuer.rules.apply(payload)?);
        let verified = Arc::new(Verified { claims, expires_at, signed, rules: issuer.rules.clone() });
        self.cache.insert(verified.clone());
        Ok(verified)
    }

    /// For an open stream: what this version of the file makes of a token that any version verified.
    /// Called for every open stream on every change, so it is quick where `self` did the verifying.
    pub fn recheck(&self, verified: &Verified) -> Result<Arc<Claims>, Refusal> {
        let signed = &verified.signed;
        let issuer =
            self.by_url.get(&signed.issuer).ok_or_else(|| invalid("its issuer is no longer trusted"))?;
        issuer.keyring.confirm(&signed.key)?;
        if Arc::ptr_eq(&issuer.rules, &verified.rules) {
            return Ok(verified.claims.clone());
        }
        let judged = match self.cache.get(&signed.digest) {
            Some(judged) => judged,
            None => {
                self.judge(issuer, signed.clone(), &Payload::parse(&signed.payload)?, verified.expires_at)?
            }
        };
        Ok(judged.claims.clone())
    }
}
