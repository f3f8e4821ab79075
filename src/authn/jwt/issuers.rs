//! The configured issuers, and verifying a token against them.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    cache::VerifiedCache,
    cel,
    discovery::DiscoveryError,
    error::invalid,
    file::{self, FieldError, IssuersError, JwtAuthenticator},
    keyring::Keyring,
    naming,
    payload::Payload,
    rules::Rules,
    token::SignedToken,
    verified::{Digest, Mapped, Verified},
};
use crate::{
    identity::Claims,
    refusal::Refusal,
    telemetry::{Labels, Scrape},
    util::files::Files,
};

struct Issuer {
    entry: Arc<JwtAuthenticator>,
    rules: Arc<Rules>,
    keyring: Arc<Keyring>,
}

impl Issuer {
    /// Keys and compiled rules carry over from `previous` where they are unchanged.
    async fn new(entry: Arc<JwtAuthenticator>, previous: Option<&Self>) -> Result<Self, FieldError> {
        let keyring = match previous {
            Some(old) if old.entry.issuer.has_same_keys(&entry.issuer) => old.keyring.clone(),
            _ => Arc::new(Keyring::new(&entry.issuer)?),
        };
        let rules = match previous {
            Some(old) if old.entry == entry => old.rules.clone(),
            _ => {
                let entry = entry.clone();
                let compiled = cel::isolated(move || Rules::compile(&entry)).await;
                Arc::new(compiled.map_err(|error| FieldError::new("claimMappings", error))??)
            }
        };
        Ok(Self { entry, rules, keyring })
    }

    async fn map(&self, payload: Payload) -> Result<Mapped, Refusal> {
        payload.check_parties(&self.entry.issuer)?;
        let claims = self.rules.clone().apply(payload).await?;
        Ok(Mapped { rules: self.rules.clone(), claims: Arc::new(claims) })
    }
}

/// One version of the file. Every reload builds a new one.
#[derive(Default)]
pub struct Issuers {
    by_url: BTreeMap<String, Issuer>,
    cache: VerifiedCache,
}

impl Issuers {
    /// Reads the file through `files`. It contacts nothing.
    pub async fn load(path: &Path, files: &mut Files, previous: Option<&Self>) -> Result<Self, IssuersError> {
        let (entries, document) = file::read(path, files)?;
        let mut by_url = BTreeMap::new();
        for (index, entry) in entries.into_iter().enumerate() {
            let url = entry.issuer.url.clone();
            let issuer =
                Issuer::new(Arc::new(entry), previous.and_then(|previous| previous.by_url.get(&url))).await;
            by_url.insert(url, issuer.map_err(|error| error.in_entry(index, &document))?);
        }
        Ok(Self { by_url, cache: VerifiedCache::default() })
    }

    /// Fetches keys in the background until this is dropped. Whatever bears on open streams is signalled on `changes`.
    pub fn start(&self, changes: &watch::Sender<()>) {
        for issuer in self.by_url.values() {
            issuer.keyring.start(changes);
        }
    }

    pub fn export(&self, scrape: &mut Scrape) {
        let up = self
            .by_url
            .iter()
            .map(|(url, issuer)| (Labels::of("issuer", url), issuer.keyring.is_up().into()));
        scrape.labelled_gauges("jwt_issuer_up", "0 while an issuer's keys cannot be fetched", up);
    }

    pub fn has(&self, url: &str) -> bool {
        self.by_url.contains_key(url)
    }

    /// Whether the issuer's JWTs say which groups their user is in, even if that is none.
    pub fn maps_groups(&self, url: &str) -> bool {
        self.by_url.get(url).is_some_and(|issuer| issuer.rules.groups.is_some())
    }

    /// Asks every issuer for its keys, once: its URL, and how many are usable or why none came.
    pub async fn probe(&self) -> Vec<(&str, Result<usize, DiscoveryError>)> {
        let probes =
            self.by_url.iter().map(async |(url, issuer)| (url.as_str(), issuer.keyring.probe().await));
        futures_util::future::join_all(probes).await
    }

    /// Judges a token. `None` if it does not name one of these issuers, and so may be passed through.
    pub async fn verify(&self, token: &str, now: Timestamp) -> Option<Result<Arc<Verified>, Refusal>> {
        if self.by_url.is_empty() {
            return None;
        }
        let digest = Digest::of(token);
        if let Some(verified) = self.cache.get(&digest)
            && now < verified.expires_at
            && self.by_url.get(&verified.issuer)?.keyring.holds(&verified.key)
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
        let payload = Payload::parse(&token.payload)?;
        let expires_at = payload.valid_until(now)?;
        let mapped = issuer.map(payload).await?;
        let verified = Arc::new(Verified {
            claims: mapped.claims.clone(),
            expires_at,
            digest,
            issuer: issuer.entry.issuer.url.clone(),
            key,
            payload: token.payload,
            latest: Mutex::new(mapped),
        });
        self.cache.insert(verified.clone());
        Ok(verified)
    }

    /// What this version of the file makes of a token that any version verified. It is asked for every open
    /// stream on every change, and waits only the first time after the rules have changed.
    pub async fn recheck(&self, verified: &Verified) -> Result<Arc<Claims>, Refusal> {
        let issuer =
            self.by_url.get(&verified.issuer).ok_or_else(|| invalid("its issuer is no longer trusted"))?;
        issuer.keyring.confirm(&verified.key)?;
        let mut mapped = verified.latest.lock().clone();
        if !Arc::ptr_eq(&issuer.rules, &mapped.rules) {
            mapped = Box::pin(issuer.map(Payload::parse(&verified.payload)?)).await?;
            *verified.latest.lock() = mapped.clone();
        }
        Ok(mapped.claims)
    }
}
