//! Rancher's tokens.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    cache::{Entry, TokenCache},
    slow_hash::SlowHashes,
};
use crate::{
    identity::{Claims, Name},
    rancher::{Bearer, Hash, ace::Token},
    refusal::{Reason, Refusal},
    util::{clock::Now, names::is_dns_subdomain},
};

/// The same for an unknown name and a wrong secret, so that names cannot be probed.
const INVALID: &str = "the token is not known here, or its secret is wrong. \
    Only tokens scoped to this cluster work through ACE, and a revoked one is gone";
/// How long a stream may rest on a lookup before the watches must have brought its token too.
const LOOKUP_GRACE: Duration = Duration::from_millis(900);

#[derive(Clone)]
pub struct TokenProof {
    token: Arc<Token>,
    hash: Arc<Hash>,
    looked_up: Option<Instant>,
}

impl TokenProof {
    pub fn name(&self) -> &Name {
        &self.token.name
    }
}

pub struct RancherTokens {
    pub cache: Arc<TokenCache>,
    pub slow_hashes: Arc<SlowHashes>,
    pub max_cache_age: Duration,
}

impl RancherTokens {
    /// Only "this secret matches this hash" is ever remembered; all else is read on each request.
    pub async fn authenticate(
        &self,
        bearer: Bearer<'_>,
        now: Now,
    ) -> Result<(Arc<Claims>, TokenProof), Refusal> {
        self.cache.trusted_for(self.max_cache_age, now.steady)?;
        let mut entry = self.cache.get(bearer.name);
        let mut proven = self.matches(&entry, bearer.secret).await?;
        let mut looked_up = None;
        if (!proven || entry.user.is_none()) && !self.was_just_revoked(bearer) {
            looked_up = Some(now.steady);
            let cached = entry;
            entry = Box::pin(self.cache.look_further(bearer.name, &cached)).await?;
            if cached.token.is_none() || entry.hash != cached.hash {
                proven = self.matches(&entry, bearer.secret).await?;
            }
        }
        let (true, Entry { token: Some(token), hash: Some(hash), user }) = (proven, &entry) else {
            return Err(invalid(bearer.name, &entry));
        };
        let claims = judge(token, &entry, now)?;
        if let Some(user) = user {
            self.cache.note_use(token, user, now);
        }
        Ok((claims, TokenProof { token: token.clone(), hash: hash.clone(), looked_up }))
    }

    /// The token's claims now, and how long they hold unless the cache changes.
    pub fn recheck(
        &self,
        proof: &TokenProof,
        earlier: &Arc<Claims>,
        now: Now,
    ) -> Result<(Arc<Claims>, Duration), Refusal> {
        let trusted_for = self.cache.trusted_for(self.max_cache_age, now.steady)?;
        let entry = self.cache.get(proof.name().as_str());
        let verdict = match &entry.token {
            Some(token) if entry.hash.as_ref() == Some(&proof.hash) => {
                let lasts = token.expires_at.map_or(trusted_for, |end| now.until(end).min(trusted_for));
                judge(token, &entry, now).map(|claims| (claims, lasts))
            }
            _ => Err(Refusal::new(Reason::InvalidToken, "the token was revoked")),
        };
        let grace = proof.looked_up.and_then(|at| (at + LOOKUP_GRACE).checked_duration_since(now.steady));
        match grace {
            Some(grace) if verdict.is_err() => Ok((earlier.clone(), grace)),
            _ => verdict,
        }
    }

    /// Then the miss is explained, and its refusal need not wait for a lookup.
    fn was_just_revoked(&self, bearer: Bearer<'_>) -> bool {
        self.cache
            .just_revoked(bearer.name)
            .is_some_and(|hash| !hash.is_slow() && hash.matches(bearer.secret))
    }

    async fn matches(&self, entry: &Entry, secret: &str) -> Result<bool, Refusal> {
        match (&entry.token, &entry.hash) {
            (Some(_), Some(hash)) if hash.is_slow() => Box::pin(self.slow_hashes.matches(hash, secret)).await,
            (Some(_), Some(hash)) => Ok(hash.matches(secret)),
            _ => Ok(false),
        }
    }
}

/// For a caller who has proven the secret, and so may be told exactly what is wrong.
fn judge(token: &Token, entry: &Entry, now: Now) -> Result<Arc<Claims>, Refusal> {
    let (name, user_name) = (&token.name, &token.user);
    let refuse = |reason, problem: String| {
        Err(Refusal::new(reason, problem).with_detail(format!("token {name:?} of user {user_name:?}")))
    };
    if let Some(defect) = token.defect {
        return refuse(
            Reason::MalformedRecord,
            format!("the ClusterAuthToken {name:?} is malformed: {defect}"),
        );
    }
    if !token.enabled {
        return refuse(Reason::TokenDisabled, format!("the token {name:?} is disabled"));
    }
    if let Some(end) = token.expires_at.filter(|&end| end <= now.wall) {
        return refuse(Reason::Expired, format!("the token {name:?} expired at {end}; get a new kubeconfig"));
    }
    let Some(user) = &entry.user else {
        return refuse(
            Reason::UserMissing,
            format!("the token's user {user_name:?} has no ClusterUserAttribute"),
        );
    };
    match &user.claims {
        Err(defect) => refuse(
            Reason::MalformedRecord,
            format!("the ClusterUserAttribute {user_name:?} cannot be used: {defect}"),
        ),
        Ok(_) if !user.enabled => refuse(Reason::UserDisabled, format!("the user {user_name:?} is disabled")),
        Ok(claims) => Ok(claims.clone()),
    }
}

#[cold]
fn invalid(name: &str, entry: &Entry) -> Refusal {
    // An unknown "name" may be a secret in the wrong place, so it is logged only if shaped like a name.
    let is_name = is_dns_subdomain(name)
        && ["token-", "kubeconfig-", "ace-"].iter().any(|prefix| name.starts_with(prefix));
    let detail = match (&entry.token, &entry.hash) {
        (None, _) if is_name => format!("unknown token {name:?}"),
        (None, _) => "unknown token".into(),
        (Some(_), Some(_)) => format!("wrong secret for token {name:?}"),
        (Some(token), None) => match &token.inline_hash {
            Some(Err(error)) => format!("the hash of token {name:?} cannot be used: {error}"),
            _ => format!("token {name:?} has no Secret with a usable hash"),
        },
    };
    Refusal::new(Reason::InvalidToken, INVALID).with_detail(detail)
}
