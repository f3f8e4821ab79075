//! Authenticating Rancher's tokens.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::HeaderValue;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{cache::TokenCache, slow_hash::SlowHashes};
use crate::{
    common::{
        identity::{Identity, Name},
        refusal::{Reason, Refusal, warning},
        util::{clock::Now, names::is_dns_subdomain},
    },
    resources::rancher::{
        Bearer, CLEAR_PLUGIN_CACHE, Hash,
        ace::{Token, TokenEntry, TokenProblem},
        missing_user,
    },
};

/// The message for both an unknown name and a wrong secret, so that a caller cannot find out which names
/// exist.
const INVALID: &str = "the token is not known here, or its secret is wrong. \
    Only tokens scoped to this cluster work through ACE, and a revoked one is gone";
/// How long a stream may rely on a direct lookup before the watches must have delivered its token.
const LOOKUP_GRACE: Duration = Duration::from_millis(900);

/// How long before a token's expiry its holder is warned, and how often.
const EXPIRY_NOTICE: Duration = Duration::from_hours(3 * 24);
const EXPIRY_WARNING_INTERVAL: Duration = Duration::from_hours(1);

/// A record that the caller knew the token's secret when the token had this hash.
#[derive(Clone)]
pub struct VerifiedToken {
    name: Name,
    hash: Arc<Hash>,
    pub(super) issued_at: Option<Timestamp>,
    lookup: Option<Arc<EarlyRead>>,
    /// The token, if it is from Rancher and expires soon.
    expiring: Option<Arc<Token>>,
}

/// A direct read from the apiserver that authenticated a caller before the token was cached.
struct EarlyRead {
    began: Instant,
    /// Whether the watches are known to have delivered the token since the read.
    has_arrived: AtomicBool,
}

impl VerifiedToken {
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Returns a `Warning` header if the token expires soon and its holder has not been warned recently.
    pub fn take_expiry_warning(&self, now: Now) -> Option<HeaderValue> {
        let token = self.expiring.as_ref()?;
        let end = token.expires_at?;
        let mut header = None;
        token.expiry_warned.run_if_due(EXPIRY_WARNING_INTERVAL, now.wall, || {
            let name = &token.name;
            header = Some(warning(&format!(
                "the token {name:?} expires at {end:.0}; get a new one while Rancher is up"
            )));
            true
        });
        header
    }
}

pub struct RancherTokens {
    pub cache: Arc<TokenCache>,
    pub slow_hashes: Arc<SlowHashes>,
}

impl RancherTokens {
    /// Authenticates a bearer token. Only the fact that a secret matches a hash is ever remembered;
    /// everything else is read from the cache each time.
    pub async fn authenticate(
        &self,
        bearer: Bearer<'_>,
        allow_reserved: &[String],
        now: Now,
    ) -> Result<(Identity, VerifiedToken), Refusal> {
        self.cache.watches.trusted_for(now.steady)?;
        let mut entry = self.cache.get(bearer.name);
        let mut proven = self.matches(&entry, bearer.secret).await?;
        let mut lookup = None;
        if (!proven || !entry.has_user()) && !self.was_just_revoked(bearer) {
            lookup = Some(Arc::new(EarlyRead { began: now.steady, has_arrived: AtomicBool::new(false) }));
            let cached = entry;
            entry = Box::pin(self.cache.look_further(bearer.name, &cached)).await?;
            if cached.token.is_none() || entry.hash() != cached.hash() {
                proven = self.matches(&entry, bearer.secret).await?;
            }
        }
        let (true, Some(token), Some(hash)) = (proven, &entry.token, entry.hash()) else {
            return Err(unproven(bearer.name, &entry));
        };
        let identity =
            entry.validate(allow_reserved, now.wall).map_err(|problems| refusal(token, &problems[0]))?;
        self.cache.note_use(&entry, &identity, now);
        self.cache.verify(token, now);
        let expires_soon =
            !token.is_local && token.expires_at.is_some_and(|end| now.until(end) < EXPIRY_NOTICE);
        let expiring = expires_soon.then(|| token.clone());
        let (name, issued_at) = (token.name.clone(), token.issued_at);
        Ok((identity, VerifiedToken { name, hash: hash.clone(), issued_at, lookup, expiring }))
    }

    /// Returns the token's current identity, and how long the result is valid if the cache does not change.
    pub fn recheck(
        &self,
        verification: &VerifiedToken,
        earlier: &Identity,
        allow_reserved: &[String],
        now: Now,
    ) -> Result<(Identity, Duration), Refusal> {
        let trusted_for = self.cache.watches.trusted_for(now.steady)?;
        let entry = self.cache.get(verification.name.as_str());
        let result = match &entry.token {
            Some(token) if entry.hash() == Some(&verification.hash) => {
                let trusted_for = trusted_for.min(self.cache.verify(token, now));
                let lasts = token.expires_at.map_or(trusted_for, |end| now.until(end).min(trusted_for));
                let identity =
                    entry.validate(allow_reserved, now.wall).map_err(|problems| refusal(token, &problems[0]));
                identity.map(|identity| (identity, lasts))
            }
            _ => Err(Refusal::new(Reason::InvalidToken, "the token was revoked")),
        };
        let Some(lookup) = &verification.lookup else { return result };
        let has_arrived = self.has_arrived(verification, lookup, &entry, now);
        match (result, (lookup.began + LOOKUP_GRACE).checked_duration_since(now.steady)) {
            (Err(_), Some(grace)) => Ok((earlier.clone(), grace)),
            // Access ends because a revocation could not be seen. The status is 503, because nothing shows
            // that the token is invalid.
            (Err(_), None) if !has_arrived => Err(Refusal::new(
                Reason::CacheUnavailable,
                "the token cache has not caught up with this new token",
            )),
            (result, _) => result,
        }
    }

    /// Returns whether the cache has caught up with `lookup`, so that an object missing from `entry` really
    /// has been deleted.
    fn has_arrived(
        &self,
        verification: &VerifiedToken,
        lookup: &EarlyRead,
        entry: &TokenEntry,
        now: Now,
    ) -> bool {
        if lookup.has_arrived.load(Relaxed) {
            return true;
        }
        let has_arrived = (entry.is_whole() && entry.hash() == Some(&verification.hash))
            || self
                .cache
                .just_revoked(verification.name.as_str())
                .is_some_and(|hash| hash == verification.hash)
            || self.cache.watches.age(now.steady).is_some_and(|age| lookup.began + age <= now.steady);
        lookup.has_arrived.fetch_or(has_arrived, Relaxed);
        has_arrived
    }

    /// Returns whether the token has just been revoked, so that it can be refused without a lookup.
    fn was_just_revoked(&self, bearer: Bearer<'_>) -> bool {
        self.cache
            .just_revoked(bearer.name)
            .is_some_and(|hash| !hash.is_slow() && hash.matches(bearer.secret))
    }

    async fn matches(&self, entry: &TokenEntry, secret: &str) -> Result<bool, Refusal> {
        match (&entry.token, entry.hash()) {
            (Some(_), Some(hash)) if hash.is_slow() => Box::pin(self.slow_hashes.matches(hash, secret)).await,
            (Some(_), Some(hash)) => Ok(hash.matches(secret)),
            _ => Ok(false),
        }
    }
}

/// Returns the refusal for a caller who presented the right secret, and who may therefore learn exactly what
/// is wrong.
#[cold]
fn refusal(token: &Token, problem: &TokenProblem) -> Refusal {
    let Token { name, user, .. } = token;
    let (reason, message) = match problem {
        TokenProblem::NoToken
        | TokenProblem::TokenTerminating
        | TokenProblem::MalformedInlineHash(_)
        | TokenProblem::NoSecret
        | TokenProblem::SecretTerminating
        | TokenProblem::MalformedSecret(_) => {
            (Reason::InvalidToken, format!("the token {name:?} was revoked: {problem}; {CLEAR_PLUGIN_CACHE}"))
        }
        TokenProblem::MalformedToken(defect) => {
            (Reason::MalformedRecord, format!("the ClusterAuthToken {name:?} is malformed: {defect}"))
        }
        TokenProblem::TokenDisabled => {
            (Reason::TokenDisabled, format!("the token {name:?} is disabled; {CLEAR_PLUGIN_CACHE}"))
        }
        TokenProblem::Expired(end) => {
            (Reason::Expired, format!("the token {name:?} expired at {end}; get a new one"))
        }
        TokenProblem::NoUser | TokenProblem::UserTerminating => (
            Reason::UserMissing,
            format!(
                "the token's user {user:?} has no ClusterUserAttribute. {}",
                missing_user(token.is_local)
            ),
        ),
        TokenProblem::MalformedUser(defect) => {
            (Reason::MalformedRecord, format!("the ClusterUserAttribute {user:?} cannot be used: {defect}"))
        }
        TokenProblem::UserDisabled => (Reason::UserDisabled, format!("the user {user:?} is disabled")),
        TokenProblem::Reserved(error) => (Reason::BadIdentity, error.to_string()),
    };
    Refusal::new(reason, message).with_detail(format!("token {name:?} of user {user:?}"))
}

/// Returns the refusal for a caller who did not present the right secret. Only the log distinguishes the
/// causes.
#[cold]
fn unproven(name: &str, entry: &TokenEntry) -> Refusal {
    // An unknown name may be a secret in the wrong place, so it is logged only if it looks like a token's
    // name.
    let is_name = is_dns_subdomain(name)
        && ["token-", "kubeconfig-", "ace-"].iter().any(|prefix| name.starts_with(prefix));
    let detail = match (&entry.token, entry.hash()) {
        (None, _) if is_name => format!("unknown token {name:?}"),
        (None, _) => "unknown token".into(),
        (Some(_), Some(_)) => format!("wrong secret for token {name:?}"),
        (Some(token), None) => match &token.inline_hash {
            Some(Err(error)) => format!("the hash of token {name:?} cannot be used: {error}"),
            _ => format!("token {name:?} has no Secret with a usable hash"),
        },
    };
    Refusal::new(Reason::InvalidToken, format!("{INVALID}; {CLEAR_PLUGIN_CACHE}")).with_detail(detail)
}
