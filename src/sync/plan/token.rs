//! A token's `ClusterAuthToken`, and the Secret that holds its hash.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{Notes, Plan, fingerprint, unless_empty, user::Account};
use crate::{
    rancher::{Hash, ace::parse_time},
    sync::{
        clusters::{Clusters, SyncError},
        collection::{
            Collection::{ExtTokens, Secrets, TokenCopies, Tokens},
            Record,
        },
        copy::{Owner, SecretCopy, TokenCopy},
        skip::Skip,
        source::{ExtToken, Grant, Token, Validity, hash_of, plain_secret},
        step::Step,
        view::View,
    },
};

/// A `lastUsedAt` further ahead than this is not passed on: no later use could ever replace it.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// One scrypt check takes 32 MiB.
static HASH_CHECKS: Semaphore = Semaphore::const_new(1);

pub struct TokenFacts {
    name: Box<str>,
    source: Option<Token>,
    is_duplicate: bool,
    account: Account,
    copy: Option<Arc<TokenCopy>>,
    secret: Option<Arc<SecretCopy>>,
}

impl TokenFacts {
    pub fn from_view(view: &View, name: &str, on: bool) -> Self {
        let (source, is_duplicate) =
            if on { choose(view.tokens.get(name), view.ext_tokens.get(name)) } else { (None, false) };
        let user = source.as_ref().and_then(Token::user);
        Self {
            name: name.into(),
            account: user.map(|user| Account::from_view(view, user, on)).unwrap_or_default(),
            copy: view.downstream.tokens.get(name),
            secret: view.downstream.secrets.get(name),
            source,
            is_duplicate,
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        let account = self.account.reread_downstream(clusters);
        (self.copy, self.secret, ()) =
            tokio::try_join!(clusters.get(&self.name), clusters.get(&self.name), account)?;
        Ok(())
    }

    pub async fn reread_management(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        let (old, ext) = tokio::try_join!(clusters.get(&self.name), clusters.get(&self.name))?;
        (self.source, self.is_duplicate) = choose(old, ext);
        let user = self.source.as_ref().and_then(Token::user);
        self.account.reread_management(clusters, user.unwrap_or_default()).await
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.source
            .as_ref()
            .map(|source| fingerprint((&source.grant, &source.validity, self.account.in_rancher().err())))
    }

    /// Whether it is to be mirrored or kept, as a token of `user`.
    pub fn is_for(&self, user: &str) -> bool {
        matches!(self.admit(), Some(Ok(grant)) if *grant.user == *user)
            || self.keepable().is_some_and(|(validity, _)| *validity.user == *user)
    }

    /// `None` if Rancher has no such token for this cluster.
    fn admit(&self) -> Option<Result<&Grant, Skip>> {
        let admitted = self.source.as_ref()?.grant.as_ref().map_err(|skip| *skip).and_then(|grant| {
            self.account.admit()?;
            let is_same_token = |copy: &TokenCopy| match copy.meta.owner {
                Owner::Sync => true,
                Owner::Nobody => copy.user == grant.user,
                Owner::TokenCreate | Owner::Other => false,
            };
            let is_its_secret = |secret| self.is_its_secret(secret);
            self.copy.as_deref().is_none_or(is_same_token).then_some(()).ok_or(Skip::TokenInTheWay)?;
            self.secret.as_deref().is_none_or(is_its_secret).then_some(grant).ok_or(Skip::SecretInTheWay)
        });
        Some(admitted)
    }

    fn is_its_secret(&self, secret: &SecretCopy) -> bool {
        // What is no hash can be a damaged one only if a token that Rancher wrote looks there for it.
        let is_relied_on = self.inline_hash().is_none()
            && self.copy.as_ref().is_some_and(|copy| copy.meta.owner == Owner::Nobody);
        match secret.meta.owner {
            Owner::Sync => true,
            Owner::Nobody => secret.has_ranchers_shape && (secret.hash.is_some() || is_relied_on),
            Owner::TokenCreate | Owner::Other => false,
        }
    }

    /// The copy that Rancher's own mirror wrote, which stays even if the token is skipped.
    fn keepable(&self) -> Option<(&Validity, &TokenCopy)> {
        let (validity, copy) = (self.source.as_ref()?.validity.as_ref()?, self.copy.as_deref()?);
        let is_ranchers = copy.meta.owner == Owner::Nobody || copy.meta.owner == Owner::Sync && copy.is_kept;
        (is_ranchers && copy.user == validity.user).then_some((validity, copy))
    }

    fn inline_hash(&self) -> Option<&str> {
        self.copy.as_ref()?.inline_hash.as_deref().and_then(unless_empty)
    }

    /// Whether the hash that is in force downstream is of the token's secret.
    pub async fn stored_hash_is_right(
        &self,
        clusters: &Clusters,
        notes: &mut Notes,
    ) -> Result<bool, SyncError> {
        let stored = self.inline_hash().or_else(|| self.secret.as_ref()?.hash.as_deref());
        let (Some(Ok(grant)), Some(stored)) = (self.admit(), stored) else { return Ok(false) };
        let pair = (grant.hash.clone(), Box::from(stored));
        if pair.0 == pair.1 || notes.same_secret.as_ref() == Some(&pair) {
            return Ok(true);
        }
        let (true, Ok(stored)) = (grant.is_plain, stored.parse::<Hash>()) else { return Ok(false) };
        // The secret was not kept, so it is fetched for this one check.
        let object = clusters.object(Tokens, &self.name).await?.unwrap_or_default();
        let secret = plain_secret(&object).filter(|secret| hash_of(&object, secret) == grant.hash);
        let secret = secret.ok_or(SyncError::Outdated)?.to_owned();
        let _turn = HASH_CHECKS.acquire().await;
        let is_right = tokio::task::spawn_blocking(move || stored.matches(&secret)).await.unwrap_or(false);
        notes.same_secret = is_right.then_some(pair);
        Ok(is_right)
    }

    pub fn plan(&self, hash_is_right: bool) -> Plan {
        match self.admit() {
            Some(Ok(grant)) => {
                let mut steps = self.mirror(grant, hash_is_right);
                steps.extend(self.report_use(grant));
                let skip = self.is_duplicate.then_some(Skip::Duplicate);
                Plan { steps, is_mirrored: true, skip, ..Plan::default() }
            }
            refused => {
                let steps = self
                    .keepable()
                    .map_or_else(|| self.withdraw(), |(validity, copy)| self.keep(validity, copy));
                Plan { steps, skip: refused.and_then(Result::err), ..Plan::default() }
            }
        }
    }

    fn mirror(&self, grant: &Grant, hash_is_right: bool) -> Vec<Step> {
        let name = &self.name;
        let same_user = self.copy.as_deref().filter(|copy| copy.user == grant.user || hash_is_right);
        // With a new user and a new secret, the old token goes first: neither secret may open the other's door.
        let replaced = self.copy.as_ref().filter(|_| same_user.is_none());
        let replaced = replaced.and_then(|copy| Step::delete(TokenCopies, name, &copy.meta));

        let data = || json!({"type": "Opaque", "data": {"hash": STANDARD.encode(&*grant.hash)}});
        let secret = match &self.secret {
            Some(secret) => Step::amend(Secrets, name, &secret.meta, (!hash_is_right).then(data)),
            None => (!hash_is_right).then(|| Step::create(Secrets, name, data())),
        };

        let inline_hash = self.inline_hash().filter(|_| hash_is_right).unwrap_or_default();
        let fields = || {
            let expires_at = unless_empty(&grant.expires_at);
            json!({"userName": grant.user, "enabled": grant.enabled, "expiresAt": expires_at, "hash": inline_hash})
        };
        let Some(copy) = same_user else {
            return [replaced, secret, Some(Step::create(TokenCopies, name, fields()))]
                .into_iter()
                .flatten()
                .collect();
        };
        let is_current = copy.user == grant.user
            && copy.enabled == Some(grant.enabled)
            && copy.expires_at.as_deref().is_some_and(|stored| is_same_time(stored, &grant.expires_at))
            && copy.inline_hash.as_deref() == Some(inline_hash)
            && !copy.is_kept;
        let token = Step::amend(TokenCopies, name, &copy.meta, (!is_current).then(fields))
            .map(|step| if copy.is_kept { step.marking_kept(false) } else { step });
        // Disabling must not wait on a Secret that cannot be written.
        if grant.enabled { [secret, token] } else { [token, secret] }.into_iter().flatten().collect()
    }

    /// Leaves the hash as it is. The token itself is disabled with its user, whose copy may not be ours to write.
    fn keep(&self, validity: &Validity, copy: &TokenCopy) -> Vec<Step> {
        let enabled = validity.enabled && self.account.is_enabled();
        let is_current = copy.enabled == Some(enabled)
            && copy.expires_at.as_deref().is_some_and(|stored| is_same_time(stored, &validity.expires_at));
        let fields = (!is_current)
            .then(|| json!({"enabled": enabled, "expiresAt": unless_empty(&validity.expires_at)}));
        let token =
            Step::amend(TokenCopies, &self.name, &copy.meta, fields).map(|step| step.marking_kept(true));
        let secret =
            self.secret.as_deref().filter(|secret| secret.hash.is_some() && self.is_its_secret(secret));
        let secret = secret.and_then(|secret| Step::amend(Secrets, &self.name, &secret.meta, None));
        token.into_iter().chain(secret).collect()
    }

    fn withdraw(&self) -> Vec<Step> {
        let token = self.copy.as_ref().and_then(|copy| {
            // Someone's finalizer must not keep a revoked token working.
            if copy.meta.owner == Owner::Sync && copy.meta.is_being_deleted && copy.enabled == Some(true) {
                return Step::amend(TokenCopies, &self.name, &copy.meta, Some(json!({"enabled": false})));
            }
            Step::delete(TokenCopies, &self.name, &copy.meta)
        });
        let secret = self.secret.as_ref().and_then(|secret| Step::delete(Secrets, &self.name, &secret.meta));
        token.into_iter().chain(secret).collect()
    }

    fn report_use(&self, grant: &Grant) -> Option<Step> {
        let (source, copy, now) = (self.source.as_ref()?, self.copy.as_ref()?, Timestamp::now());
        let used = Timestamp::from_second(copy.last_used?.as_second()).ok()?;
        let is_live = grant.enabled && parse_time(&grant.expires_at).is_none_or(|end| now < end);
        let is_news = Some(used) > source.last_used && used.duration_since(now) < CLOCK_SKEW;
        let fields = match source.home {
            ExtTokens => json!({"data": {"last-used-at": STANDARD.encode(used.to_string())}}),
            _ => json!({"lastUsedAt": used}),
        };
        (is_live && is_news && copy.user == grant.user)
            .then(|| Step::report(source.home, &self.name, &source.version, fields))
    }
}

/// Downstream has one name for both kinds. The older keeps it, so that no new token displaces one
/// in use. Also says whether there were two.
fn choose(old: Option<Arc<Token>>, ext: Option<Arc<ExtToken>>) -> (Option<Token>, bool) {
    let both = ext.as_ref().map(|ext| &ext.0).into_iter().chain(old.as_deref());
    (both.min_by_key(|token| token.created).cloned(), old.is_some() && ext.is_some())
}

fn is_same_time(a: &str, b: &str) -> bool {
    a == b || parse_time(a).is_some_and(|a| Some(a) == parse_time(b))
}
