//! Rancher's tokens.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use super::{cache::TokenCache, slow_hash::SlowHashes};
use crate::{
    identity::{Identity, Name},
    rancher::{
        Bearer, CLEAR_PLUGIN_CACHE, Hash,
        ace::{Entry, Fault, Token},
        missing_user,
    },
    refusal::{Reason, Refusal},
    util::{clock::Now, names::is_dns_subdomain},
};

/// The message both for an unknown name and a wrong secret, so that names cannot be probed.
const INVALID: &str = "the token is not known here, or its secret is wrong. \
    Only tokens scoped to this cluster work through ACE, and a revoked one is gone";
/// How long a stream may rest on a lookup before the watches must have brought its token too.
const LOOKUP_GRACE: Duration = Duration::from_millis(900);

/// That a caller knew the secret of this token, when it had this hash.
#[derive(Clone)]
pub struct TokenProof {
    name: Name,
    hash: Arc<Hash>,
    lookup: Option<Arc<EarlyRead>>,
}

/// A read from the apiserver that let a caller in before the cache could.
struct EarlyRead {
    began: Instant,
    /// Whether the watches are known to have brought the token since.
    has_arrived: AtomicBool,
}

impl TokenProof {
    pub fn name(&self) -> &Name {
        &self.name
    }
}

pub struct RancherTokens {
    pub cache: Arc<TokenCache>,
    pub slow_hashes: Arc<SlowHashes>,
}

impl RancherTokens {
    /// Judges a bearer token. Only "this secret matches this hash" is ever remembered; all else is read anew.
    pub async fn authenticate(
        &self,
        bearer: Bearer<'_>,
        allow_reserved: &[String],
        now: Now,
    ) -> Result<(Identity, TokenProof), Refusal> {
        self.cache.trusted_for(now.steady)?;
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
        let identity = entry.judge(allow_reserved, now.wall).map_err(|faults| refusal(token, &faults[0]))?;
        self.cache.note_use(&entry, now);
        self.cache.verify(token, now);
        Ok((identity, TokenProof { name: token.name.clone(), hash: hash.clone(), lookup }))
    }

    /// The token's identity now, and how long that holds unless the cache changes.
    pub fn recheck(
        &self,
        proof: &TokenProof,
        earlier: &Identity,
        allow_reserved: &[String],
        now: Now,
    ) -> Result<(Identity, Duration), Refusal> {
        let trusted_for = self.cache.trusted_for(now.steady)?;
        let entry = self.cache.get(proof.name.as_str());
        let verdict = match &entry.token {
            Some(token) if entry.hash() == Some(&proof.hash) => {
                let trusted_for = trusted_for.min(self.cache.verify(token, now));
                let lasts = token.expires_at.map_or(trusted_for, |end| now.until(end).min(trusted_for));
                let identity =
                    entry.judge(allow_reserved, now.wall).map_err(|faults| refusal(token, &faults[0]));
                identity.map(|identity| (identity, lasts))
            }
            _ => Err(Refusal::new(Reason::InvalidToken, "the token was revoked")),
        };
        let Some(lookup) = &proof.lookup else { return verdict };
        let has_arrived = self.has_arrived(proof, lookup, &entry, now);
        match (verdict, (lookup.began + LOOKUP_GRACE).checked_duration_since(now.steady)) {
            (Err(_), Some(grace)) => Ok((earlier.clone(), grace)),
            // A revocation could not be seen, so access ends. But nothing says that the token is bad.
            (Err(_), None) if !has_arrived => Err(Refusal::new(
                Reason::CacheUnavailable,
                "the token cache has not caught up with this new token",
            )),
            (verdict, _) => verdict,
        }
    }

    /// Whether the cache has caught up with `lookup`, so that what its `entry` lacks is truly gone.
    fn has_arrived(&self, proof: &TokenProof, lookup: &EarlyRead, entry: &Entry, now: Now) -> bool {
        if lookup.has_arrived.load(Relaxed) {
            return true;
        }
        let has_arrived = (entry.is_whole() && entry.hash() == Some(&proof.hash))
            || self.cache.just_revoked(proof.name.as_str()).is_some_and(|hash| hash == proof.hash)
            || self.cache.age(now.steady).is_some_and(|age| lookup.began + age <= now.steady);
        lookup.has_arrived.fetch_or(has_arrived, Relaxed);
        has_arrived
    }

    /// Whether the miss is explained, so that its refusal need not wait for a lookup.
    fn was_just_revoked(&self, bearer: Bearer<'_>) -> bool {
        self.cache
            .just_revoked(bearer.name)
            .is_some_and(|hash| !hash.is_slow() && hash.matches(bearer.secret))
    }

    async fn matches(&self, entry: &Entry, secret: &str) -> Result<bool, Refusal> {
        match (&entry.token, entry.hash()) {
            (Some(_), Some(hash)) if hash.is_slow() => Box::pin(self.slow_hashes.matches(hash, secret)).await,
            (Some(_), Some(hash)) => Ok(hash.matches(secret)),
            _ => Ok(false),
        }
    }
}

/// The refusal for a caller who has proven the secret, and so may be told exactly what is wrong.
#[cold]
fn refusal(token: &Token, fault: &Fault) -> Refusal {
    let Token { name, user, .. } = token;
    let (reason, message) = match fault {
        Fault::NoToken
        | Fault::TokenTerminating
        | Fault::MalformedInlineHash(_)
        | Fault::NoSecret
        | Fault::SecretTerminating
        | Fault::MalformedSecret(_) => {
            (Reason::InvalidToken, format!("the token {name:?} was revoked: {fault}; {CLEAR_PLUGIN_CACHE}"))
        }
        Fault::MalformedToken(defect) => {
            (Reason::MalformedRecord, format!("the ClusterAuthToken {name:?} is malformed: {defect}"))
        }
        Fault::TokenDisabled => {
            (Reason::TokenDisabled, format!("the token {name:?} is disabled; {CLEAR_PLUGIN_CACHE}"))
        }
        Fault::Expired(end) => {
            (Reason::Expired, format!("the token {name:?} expired at {end}; get a new one"))
        }
        Fault::NoUser | Fault::UserTerminating => (
            Reason::UserMissing,
            format!(
                "the token's user {user:?} has no ClusterUserAttribute. {}",
                missing_user(token.is_local)
            ),
        ),
        Fault::MalformedUser(defect) => {
            (Reason::MalformedRecord, format!("the ClusterUserAttribute {user:?} cannot be used: {defect}"))
        }
        Fault::UserDisabled => (Reason::UserDisabled, format!("the user {user:?} is disabled")),
        Fault::Reserved(error) => (Reason::BadIdentity, error.to_string()),
    };
    Refusal::new(reason, message).with_detail(format!("token {name:?} of user {user:?}"))
}

/// The refusal for a caller who has not, and so learns nothing. The log tells the causes apart.
#[cold]
fn unproven(name: &str, entry: &Entry) -> Refusal {
    // An unknown "name" may be a secret in the wrong place, so it is logged only if shaped like a name.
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
