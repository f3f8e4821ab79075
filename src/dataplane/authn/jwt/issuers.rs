//! The configured issuers, and verifying a token against them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use super::{
    cache::{Digest, Mapped, Verified, VerifiedCache},
    cel,
    discovery::DiscoveryError,
    error::invalid,
    file,
    file::{FieldError, IssuersError, JwtAuthenticator},
    key_set::KeySet,
    payload::Payload,
    rules::{Mapping, Rules},
    token,
    token::SignedToken,
};
use crate::{
    common::{
        config::{Authentication, RancherIssuer},
        identity::Claims,
        refusal::Refusal,
        telemetry::{Labels, Scrape},
        util::{
            files::Files,
            yaml::{Document, YamlError},
        },
    },
    resources::rancher::directory::{GroupSource, provider_of_group, provider_of_user},
};

#[derive(Clone)]
struct Issuer {
    entry: Arc<JwtAuthenticator>,
    rules: Arc<Rules>,
    key_set: Arc<KeySet>,
    /// Whether the issuer comes from the JWT file, and not from `authentication.rancherIssuers`.
    is_in_file: bool,
}

impl Issuer {
    /// Compiles an issuer. Keys and compiled rules are reused from `previous` where they are unchanged.
    async fn new(entry: Arc<JwtAuthenticator>, previous: Option<&Self>) -> Result<Self, FieldError> {
        let key_set = match previous {
            Some(old) if old.entry.issuer.has_same_keys(&entry.issuer) => old.key_set.clone(),
            _ => Arc::new(KeySet::new(&entry.issuer)?),
        };
        let rules = match previous {
            Some(old) if old.entry == entry => old.rules.clone(),
            _ => {
                let entry = entry.clone();
                let compiled = cel::isolated(move || Rules::compile(&entry)).await;
                Arc::new(compiled.map_err(|error| FieldError::new("claimMappings", error))??)
            }
        };
        Ok(Self { entry, rules, key_set, is_in_file: true })
    }

    async fn map(&self, payload: Payload) -> Result<Mapped, Refusal> {
        payload.check_parties(&self.entry.issuer)?;
        let claims = self.rules.clone().apply(payload).await?;
        Ok(Mapped { rules: self.rules.clone(), claims: Arc::new(claims) })
    }
}

/// The issuers under one version of the settings. Every reload builds a new set.
#[derive(Default)]
pub struct Issuers {
    by_url: BTreeMap<String, Issuer>,
    cache: VerifiedCache,
}

impl Issuers {
    /// Loads all issuers in `settings`, without contacting any. `config` is used to locate errors.
    pub async fn load(
        settings: &Authentication,
        config: &Document,
        files: &mut Files,
        previous: Option<&Self>,
    ) -> Result<Self, YamlError> {
        let from_file = match &settings.config_file {
            Some(path) => Self::load_file(path, files, previous).await,
            None => Ok(Self::default()),
        };
        let from_file = from_file.map_err(|error| config.error("authentication.configFile", error))?;
        from_file.with_rancher_issuers(&settings.rancher_issuers, config, previous).await
    }

    /// Returns the issuers from the JWT file, together with the self-contained issuers in `listed`.
    pub async fn with_rancher_issuers(
        &self,
        listed: &[RancherIssuer],
        config: &Document,
        previous: Option<&Self>,
    ) -> Result<Self, YamlError> {
        let mut by_url = self.by_url.clone();
        by_url.retain(|_, issuer| issuer.is_in_file);
        for (index, listed) in listed.iter().enumerate().filter(|(_, listed)| listed.is_self_contained()) {
            let issuer = async {
                let problem =
                    "is in authentication.configFile too; remove it there, or remove audiences here";
                FieldError::unless(!by_url.contains_key(&listed.url), "url", problem)?;
                let previous = previous.and_then(|previous| previous.by_url.get(&listed.url));
                Issuer::new(Arc::new(JwtAuthenticator::for_rancher(listed)?), previous).await
            };
            let issuer = issuer.await.map_err(|error| error.in_rancher_issuer(index, config))?;
            by_url.insert(listed.url.clone(), Issuer { is_in_file: false, ..issuer });
        }
        Ok(Self { by_url, cache: VerifiedCache::default() })
    }

    /// Reads the JWT file through `files`.
    pub(super) async fn load_file(
        path: &Path,
        files: &mut Files,
        previous: Option<&Self>,
    ) -> Result<Self, IssuersError> {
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

    /// Starts fetching keys in the background until the issuers are dropped. Changes that affect open streams
    /// are signalled on `changes`.
    pub fn start(&self, changes: &watch::Sender<()>) {
        for issuer in self.by_url.values() {
            issuer.key_set.start(changes);
        }
    }

    pub fn export(&self, scrape: &mut Scrape) {
        let up = self
            .by_url
            .iter()
            .map(|(url, issuer)| (Labels::of("issuer", url), issuer.key_set.is_up().into()));
        scrape.labelled_gauges("jwt_issuer_up", "0 while an issuer's keys cannot be fetched", up);
    }

    pub fn is_empty(&self) -> bool {
        self.by_url.is_empty()
    }

    /// Returns the keys of the extras that any issuer maps.
    pub fn mapped_extras(&self) -> BTreeSet<String> {
        self.by_url.values().flat_map(|issuer| &issuer.rules.extra).map(|(key, _)| key.key()).collect()
    }

    /// Returns whether any issuer maps a uid.
    pub fn maps_uids(&self) -> bool {
        self.by_url.values().any(|issuer| issuer.rules.uid.is_some())
    }

    pub fn has(&self, url: &str) -> bool {
        self.by_url.contains_key(url)
    }

    /// Returns the source of the groups for users who sign in through the issuer.
    pub fn group_source(&self, url: &str) -> GroupSource {
        match self.by_url.get(url) {
            Some(issuer) if !issuer.is_in_file => GroupSource::Rancher,
            Some(issuer) if issuer.rules.groups.is_some() => GroupSource::Mapping,
            _ => GroupSource::Directory,
        }
    }

    /// Returns the mapping and the prefix that keep the issuer's JWTs from ever naming a principal of its provider.
    pub fn contradicting_prefix(&self, listed: &RancherIssuer) -> Option<(&'static str, &str)> {
        let rules = &self.by_url.get(&listed.url)?.rules;
        let contradicts = |prefix: &str, provider_of: fn(&str) -> Option<&str>| match prefix.contains("://") {
            true => provider_of(&format!("{prefix}ID")) != Some(&listed.provider),
            // The claim itself may hold the rest of the principal.
            false => !prefix.starts_with(&listed.provider) && !listed.provider.starts_with(prefix),
        };
        let username = rules.username.prefix().filter(|prefix| contradicts(prefix, provider_of_user));
        let groups = rules
            .groups
            .as_ref()
            .and_then(Mapping::prefix)
            .filter(|prefix| contradicts(prefix, provider_of_group));
        username.map(|prefix| ("username", prefix)).or(groups.map(|prefix| ("groups", prefix)))
    }

    /// Applies the issuer's mappings to `claims`, without the validation rules, and returns the user name and
    /// the groups.
    pub async fn try_mappings(&self, url: &str, claims: &Value) -> Option<(String, Vec<String>)> {
        let rules = self.by_url.get(url)?.rules.clone();
        let payload = Payload::parse(claims.to_string().as_bytes()).ok()?;
        cel::isolated(move || rules.user_and_groups(&payload).ok()).await.ok()?
    }

    /// Fetches every issuer's keys once. Returns each URL with the number of usable keys or the error.
    pub async fn probe(&self) -> Vec<(&str, Result<usize, DiscoveryError>)> {
        let probes =
            self.by_url.iter().map(async |(url, issuer)| (url.as_str(), issuer.key_set.probe().await));
        futures_util::future::join_all(probes).await
    }

    /// Verifies a token. Returns `None` if the token names none of these issuers, and so may be passed
    /// through.
    pub async fn verify(&self, token: &str, now: Timestamp) -> Option<Result<Arc<Verified>, Refusal>> {
        if self.by_url.is_empty() {
            return None;
        }
        let digest = Digest::of(token);
        if let Some(verified) = self.cache.get(&digest)
            && now < verified.expires_at
            && self.by_url.get(&verified.issuer)?.key_set.holds(&verified.key)
        {
            return Some(Ok(verified));
        }
        let issuer = token::issuers(token).iter().find_map(|url| self.by_url.get(url))?;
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
        let key = issuer.key_set.signer_of(&token).await?;
        let payload = Payload::parse(&token.payload)?;
        let expires_at = payload.valid_until(now)?;
        let authenticated_at = payload.authenticated_at();
        let mapped = issuer.map(payload).await?;
        let verified = Arc::new(Verified {
            claims: mapped.claims.clone(),
            expires_at,
            authenticated_at,
            digest,
            issuer: issuer.entry.issuer.url.clone(),
            key,
            payload: token.payload,
            latest: Mutex::new(mapped),
        });
        self.cache.insert(verified.clone());
        Ok(verified)
    }

    /// Checks a token that was verified earlier against the current issuers, and returns its current claims.
    /// This runs for every open stream on every change, and waits only the first time after the rules have
    /// changed.
    pub async fn recheck(&self, verified: &Verified) -> Result<Arc<Claims>, Refusal> {
        let issuer =
            self.by_url.get(&verified.issuer).ok_or_else(|| invalid("its issuer is no longer trusted"))?;
        issuer.key_set.confirm(&verified.key)?;
        let mut mapped = verified.latest.lock().clone();
        if !Arc::ptr_eq(&issuer.rules, &mapped.rules) {
            mapped = Box::pin(issuer.map(Payload::parse(&verified.payload)?)).await?;
            *verified.latest.lock() = mapped.clone();
        }
        Ok(mapped.claims)
    }
}
