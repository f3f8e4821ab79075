//! Planning a token's `ClusterAuthToken` and the Secret that holds its hash.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    account::UserObjects,
    outcome::{Notes, Plan, fingerprint},
};
use crate::{
    common::{identity::Name, util::clock::parse_time},
    resources::rancher::{
        Grant, Hash, HashLayout, PlainSecret, RancherToken, Validity,
        ace::{Token, TokenEntry, TokenSecret},
    },
    sync::{
        clusters::Clusters,
        collection::Collection::{Secrets, TokenCopies, Tokens},
        copy::{Manager, SecretCopy, TokenCopy},
        error::{Outcome, SyncError},
        reader::Reader,
        record::ExtToken,
        skip::Skip,
        step::Step,
        view::View,
    },
};

/// The furthest that a `lastUsedAt` may be in the future and still be written to Rancher. No later use could
/// replace a time beyond that.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

pub struct TokenFacts {
    name: Box<str>,
    source: Option<RancherToken>,
    is_duplicate: bool,
    /// Whether the token's auth provider is disabled, in which case `source` has been disabled too.
    is_provider_disabled: bool,
    account: UserObjects,
    copy: Option<Arc<TokenCopy>>,
    secret: Option<Arc<SecretCopy>>,
    layout: HashLayout,
    is_proven: bool,
}

impl TokenFacts {
    pub fn from_view(view: &View, name: &str, on: bool) -> Self {
        let (mut source, is_duplicate) =
            if on { choose(view.token(name), view.ext_token(name)) } else { (None, false) };
        let provider = source.as_ref().and_then(|token| token.provider.as_deref());
        let copy = view.downstream.tokens.get(name);
        // Until the providers have been listed, a disabled copy may be disabled because of its provider.
        let may_be_disabled = !view.rancher.memberships.providers.is_listed()
            && copy.as_ref().is_some_and(|copy| !copy.token.enabled);
        let is_provider_disabled =
            provider.is_some_and(|provider| may_be_disabled || view.rancher.is_provider_disabled(provider));
        if let Some(token) = source.as_mut().filter(|_| is_provider_disabled) {
            token.disable();
        }
        let user = source.as_ref().and_then(RancherToken::user);
        Self {
            name: name.into(),
            account: user.map(|user| UserObjects::from_view(view, user, on)).unwrap_or_default(),
            copy,
            secret: view.downstream.secrets.get(name),
            layout: view.rancher.layout(),
            is_proven: view.is_proven(),
            source,
            is_duplicate,
            is_provider_disabled,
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
        if let Some(token) = &mut self.source
            && let Some(provider) = &token.provider
        {
            // A revocation must not wait for the providers, so after a failed read the view's answer stands.
            let read = clusters.management.is_provider_disabled(provider).await;
            self.is_provider_disabled = read.unwrap_or(self.is_provider_disabled);
            if self.is_provider_disabled {
                token.disable();
            }
        }
        let user = self.source.as_ref().and_then(RancherToken::user);
        self.account.reread_management(clusters, user.unwrap_or_default()).await
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.source
            .as_ref()
            .map(|source| fingerprint((&source.grant, &source.validity, self.account.in_rancher().err())))
    }

    /// Returns whether the token will be mirrored or kept, and belongs to `user`.
    pub fn is_for(&self, user: &str) -> bool {
        matches!(self.admit(), Some(Ok(grant)) if *grant.validity.user == *user)
            || self.keepable().is_some_and(|(validity, _)| *validity.user == *user)
    }

    /// Returns what to mirror or the reason for skipping, or `None` if Rancher has no such token for this
    /// cluster.
    fn admit(&self) -> Option<Result<&Grant, Skip>> {
        let admitted = self
            .source
            .as_ref()?
            .grant
            .as_ref()
            .map_err(|unusable| Skip::Unusable(*unusable))
            .and_then(|grant| {
                self.account.admit()?;
                let is_same_token = |copy: &TokenCopy| match copy.meta.owner {
                    Manager::Sync => true,
                    Manager::Nobody => copy.token.user == grant.validity.user || self.may_remove(copy),
                    Manager::TokenCreate | Manager::Other => false,
                };
                let is_its_secret = |secret| self.is_its_secret(secret);
                self.copy.as_deref().is_none_or(is_same_token).then_some(()).ok_or(Skip::TokenInTheWay)?;
                self.secret.as_deref().is_none_or(is_its_secret).then_some(grant).ok_or(Skip::SecretInTheWay)
            });
        Some(admitted)
    }

    fn is_its_secret(&self, secret: &SecretCopy) -> bool {
        // A Secret without a valid hash counts as the token's only if a token from Rancher's mirror depends
        // on it.
        let is_relied_on = !self.has_inline_hash()
            && self.copy.as_ref().is_some_and(|copy| copy.meta.owner == Manager::Nobody);
        match secret.meta.owner {
            Manager::Sync => true,
            Manager::Nobody => {
                secret.secret.has_ranchers_shape && (secret.secret.hash.is_ok() || is_relied_on)
            }
            Manager::TokenCreate | Manager::Other => false,
        }
    }

    /// Returns the copy that Rancher's own mirror wrote, which is kept even if the token is skipped.
    fn keepable(&self) -> Option<(&Validity, &TokenCopy)> {
        let validity = self.source.as_ref()?.validity.as_ref()?;
        let copy = self.copy.as_deref()?;
        let is_ranchers =
            copy.meta.owner == Manager::Nobody || copy.meta.owner == Manager::Sync && copy.is_kept;
        (is_ranchers && copy.token.user == validity.user).then_some((validity, copy))
    }

    /// Returns whether the copy came from Rancher's mirror and may be deleted without being adopted first.
    fn may_remove(&self, copy: &TokenCopy) -> bool {
        self.is_proven && copy.meta.is_only_ranchers()
    }

    /// Returns whether the copy may be in use with a secret from a different Rancher.
    fn may_be_another_ranchers(&self) -> bool {
        !self.is_proven
            && self.copy.as_ref().is_some_and(|copy| copy.meta.is_only_ranchers())
            && self.stored().hash().is_some()
    }

    fn delete_copy(&self) -> Option<Step> {
        let copy = self.copy.as_ref()?;
        let delete = if self.may_remove(copy) { Step::delete_leftover } else { Step::delete };
        delete(TokenCopies, &self.name, &copy.meta)
    }

    /// Returns whether the hash belongs in the token itself. A correct hash is never moved out of the token,
    /// and is moved into it only if Rancher's version requires that, because a newer kube-api-auth moves it
    /// back to the Secret.
    fn wants_inline_hash(&self, hash_is_right: bool) -> bool {
        match self.layout {
            HashLayout::Inline => true,
            HashLayout::Both => self.copy.is_none() || self.has_inline_hash(),
            HashLayout::Secret => hash_is_right && self.has_inline_hash(),
        }
    }

    fn issued_at(&self) -> Option<Timestamp> {
        self.source.as_ref()?.created
    }

    fn has_inline_hash(&self) -> bool {
        self.copy.as_ref().is_some_and(|copy| copy.token.inline_hash.is_some())
    }

    fn stored(&self) -> TokenEntry {
        TokenEntry {
            token: self.copy.as_ref().map(|copy| copy.token.clone()),
            secret: self.secret.as_ref().map(|copy| copy.secret.clone()),
            user: None,
        }
    }

    /// Returns the objects that the proxy will see after the steps from [`Self::mirror`].
    fn mirrored(&self, grant: &Grant, hash_is_right: bool) -> Option<TokenEntry> {
        let hash = Arc::new(grant.hash.parse::<Hash>().ok()?);
        let token = Token {
            name: Name::new("token name", &self.name).ok()?,
            user: grant.validity.user.clone(),
            enabled: grant.validity.enabled,
            expires_at: parse_time(&grant.validity.expires_at),
            issued_at: self.issued_at(),
            inline_hash: self.wants_inline_hash(hash_is_right).then(|| Ok(hash.clone())),
            defect: None,
            is_terminating: self.copy.as_ref().is_some_and(|copy| copy.meta.is_terminating),
            is_local: false,
            is_break_glass: false,
            expiry_warned: Default::default(),
            own_claims: None,
            use_noted: Default::default(),
            verified: Default::default(),
        };
        let is_terminating = self.secret.as_ref().is_some_and(|copy| copy.meta.is_terminating);
        let secret = TokenSecret { hash: Ok(hash), has_ranchers_shape: true, is_terminating };
        Some(TokenEntry {
            token: Some(Arc::new(token)),
            secret: Some(Arc::new(secret)),
            user: self.account.mirrored(),
        })
    }

    /// Returns whether the hash that is in effect downstream matches the token's secret.
    pub async fn stored_hash_is_right(
        &self,
        clusters: &Clusters,
        notes: &mut Notes,
    ) -> Result<Outcome<bool>, SyncError> {
        let (Some(Ok(grant)), Some(stored)) = (self.admit(), self.stored().hash().cloned()) else {
            return Ok(Outcome::Done(false));
        };
        let pair = (grant.hash.clone(), stored.clone());
        if grant.hash.parse().as_ref() == Ok(&*stored) || notes.same_secret.as_ref() == Some(&pair) {
            return Ok(Outcome::Done(true));
        }
        if !grant.is_plain {
            return Ok(Outcome::Done(false));
        }
        // The secret is never cached, so it is fetched for this one check.
        let plain = clusters.object(Tokens, &self.name).await?.as_ref().and_then(PlainSecret::of);
        let Some(plain) = plain.filter(|plain| plain.hash == grant.hash) else { return Ok(Outcome::Stale) };
        let is_right = plain.matches(stored).await;
        notes.same_secret = is_right.then_some(pair);
        Ok(Outcome::Done(is_right))
    }

    pub fn plan(&self, hash_is_right: bool) -> Plan {
        match self.admit() {
            Some(Ok(_)) if !hash_is_right && self.may_be_another_ranchers() => {
                Plan { skip: Some(Skip::Unproven), ..Plan::default() }
            }
            Some(Ok(grant)) => {
                let mut steps = self.mirror(grant, hash_is_right);
                steps.extend(self.report_use(grant));
                let skip = self.is_duplicate.then_some(Skip::Duplicate);
                Plan {
                    steps,
                    mirrored: self.mirrored(grant, hash_is_right),
                    skip,
                    lacks_attribute: self.account.lacks_attribute(),
                    ..Plan::default()
                }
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
        let Validity { user, enabled, expires_at } = &grant.validity;
        let hash = (!hash_is_right).then(|| TokenSecret::encode(&grant.hash));
        let secret = match &self.secret {
            Some(secret) => Step::amend(Secrets, name, &secret.meta, hash),
            None if self.layout == HashLayout::Inline => None,
            None => hash.map(|hash| Step::create(Secrets, name, hash)),
        };
        let mut fields = Token::encode(user, *enabled, expires_at);
        let wants_inline_hash = self.wants_inline_hash(hash_is_right);
        let is_hash_in_place = if self.has_inline_hash() { hash_is_right } else { !wants_inline_hash };
        if !(is_hash_in_place && self.has_inline_hash()) {
            fields["hash"] = if wants_inline_hash { &grant.hash } else { "" }.into();
        }

        let Some(copy) = self.copy.as_deref().filter(|copy| copy.token.user == *user || hash_is_right) else {
            // If both the user and the secret have changed, the old token is deleted first, so that neither
            // secret ever authenticates as the other user.
            let token = Step::create(TokenCopies, name, fields).marking_issued_at(self.issued_at());
            let steps = [self.delete_copy(), secret, Some(token)];
            return steps.into_iter().flatten().collect();
        };
        let is_current = copy.agrees_with(&grant.validity) && is_hash_in_place && !copy.is_kept;
        let has_other_time = self.issued_at().is_some_and(|time| copy.token.issued_at != Some(time));
        let only_the_time = || Step::amend(TokenCopies, name, &copy.meta, has_other_time.then(|| json!({})));
        let token = Step::amend(TokenCopies, name, &copy.meta, (!is_current).then_some(fields))
            .or_else(|| only_the_time().map(|step| step.cosmetic(true)))
            .map(|step| step.marking_issued_at(self.issued_at()))
            .map(|step| if copy.is_kept { step.marking_kept(false) } else { step });
        // Disabling a token must not depend on a write to its Secret, which might fail.
        let steps = if *enabled { [secret, token] } else { [token, secret] };
        steps.into_iter().flatten().collect()
    }

    /// Updates everything except the hash. The token is disabled together with its user, because `sync` may
    /// be unable to write the user's copy.
    fn keep(&self, validity: &Validity, copy: &TokenCopy) -> Vec<Step> {
        let wanted = Validity { enabled: validity.enabled && self.account.is_enabled(), ..validity.clone() };
        let fields = (!copy.agrees_with(&wanted))
            .then(|| Token::encode(&wanted.user, wanted.enabled, &wanted.expires_at));
        let token =
            Step::amend(TokenCopies, &self.name, &copy.meta, fields).map(|step| step.marking_kept(true));
        let secret =
            self.secret.as_deref().filter(|copy| copy.secret.hash.is_ok() && self.is_its_secret(copy));
        let secret = secret.and_then(|secret| Step::amend(Secrets, &self.name, &secret.meta, None));
        token.into_iter().chain(secret).collect()
    }

    fn withdraw(&self) -> Vec<Step> {
        let is_leftover = self.copy.as_ref().is_some_and(|copy| self.may_remove(copy));
        let token = match self.copy.as_deref() {
            // A terminating token is disabled, because kube-api-auth would accept it for as long as a
            // finalizer holds it.
            Some(TokenCopy { meta, token, .. })
                if meta.is_terminating && token.enabled && (is_leftover || meta.owner == Manager::Sync) =>
            {
                Step::amend(TokenCopies, &self.name, meta, Some(json!({"enabled": false})))
            }
            _ => self.delete_copy(),
        };
        let secret = self.secret.as_deref().and_then(|copy| {
            let is_its_own = is_leftover && copy.secret.hash.is_ok() && self.is_its_secret(copy);
            let delete = if is_its_own { Step::delete_leftover } else { Step::delete };
            delete(Secrets, &self.name, &copy.meta)
        });
        token.into_iter().chain(secret).collect()
    }

    fn report_use(&self, grant: &Grant) -> Option<Step> {
        let source = self.source.as_ref()?;
        let copy = self.copy.as_ref().filter(|copy| copy.token.user == grant.validity.user)?;
        let now = Timestamp::now();
        let used = Timestamp::from_second(copy.last_used?.as_second()).ok()?;
        let is_live =
            grant.validity.enabled && parse_time(&grant.validity.expires_at).is_none_or(|end| now < end);
        let is_changed = Some(used) > source.last_used && used.duration_since(now) < CLOCK_SKEW;
        (is_live && is_changed)
            .then(|| Step::report(source.kind.into(), &self.name, &source.version, source.encode_use(used)))
    }
}

/// Chooses between two tokens with the same name, which the downstream cluster cannot distinguish. The older
/// one wins, so that a new token never displaces one that is in use. Also returns whether there were two.
fn choose(old: Option<Arc<RancherToken>>, ext: Option<Arc<ExtToken>>) -> (Option<RancherToken>, bool) {
    let both = ext.as_ref().map(|ext| &ext.0).into_iter().chain(old.as_deref());
    (both.min_by_key(|token| token.created).cloned(), old.is_some() && ext.is_some())
}
