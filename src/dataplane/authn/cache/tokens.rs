//! The token cache: tokens, Secrets and users, with a fallback to the apiserver on a miss.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::timeout};

use super::{lookup::Lookups, table::CacheTable, usage::UsageRecorder, watched::WatchedCache};
use crate::{
    apiserver::client::{CONFIG_MAPS, SECRETS},
    common::{identity::Identity, refusal::Refusal, telemetry::Metrics, util::clock::Now},
    resources::rancher::{
        Hash,
        ace::{AceApi, TOKENS, Token, TokenEntry, TokenSecret, USER_ATTRIBUTES, User},
    },
};

/// How long to wait for the watches when the lookup rate limit is reached. The wait is longer if some of the
/// token's objects have arrived.
const TIMEOUT_IF_ARRIVING: Duration = Duration::from_millis(300);
const TIMEOUT_OTHERWISE: Duration = Duration::from_millis(20);

/// The tokens of one cluster. The cache exists while ACE is switched on, and dropping it stops its watches.
pub struct TokenCache {
    tokens: Arc<CacheTable<Token>>,
    secrets: Arc<CacheTable<TokenSecret>>,
    users: Arc<CacheTable<User>>,
    pub watches: WatchedCache,
    lookups: Lookups,
    bookkeeper: UsageRecorder,
    changes: watch::Sender<()>,
}

impl TokenCache {
    /// Installs the CRDs if they are missing and starts watching. Every change is signalled on `changes`.
    pub fn start(
        ace: &AceApi,
        max_age: Duration,
        changes: watch::Sender<()>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        let tokens = Arc::new(CacheTable::new(TOKENS, Token::decode, &changes));
        let secrets = Arc::new(CacheTable::new(SECRETS, TokenSecret::decode_if_hash, &changes));
        let users = Arc::new(CacheTable::new(USER_ATTRIBUTES, |object| Some(User::decode(object)), &changes));
        let watches = WatchedCache::new("the token cache", max_age)
            .watch(ace.of(TOKENS), tokens.clone())
            .watch(ace.opaque_secrets(), secrets.clone())
            .watch(ace.of(USER_ATTRIBUTES), users.clone());
        let lookups = Lookups::new(ace.clone(), metrics.clone());
        let bookkeeper = UsageRecorder::start(ace, max_age, metrics.clone());
        Self { tokens, secrets, users, watches, lookups, bookkeeper, changes }
    }

    /// Returns the number of cached objects of each resource. Probe tokens are left out, because they would hide
    /// that all other tokens have vanished.
    pub fn sizes(&self) -> [(&'static str, usize); 4] {
        let probes = self.tokens.select(Token::is_probe).len();
        [
            (TOKENS.plural, self.tokens.len().saturating_sub(probes)),
            (SECRETS.plural, self.secrets.len().saturating_sub(probes)),
            (USER_ATTRIBUTES.plural, self.users.len()),
            (CONFIG_MAPS.plural, self.bookkeeper.debounce.len()),
        ]
    }

    /// Returns the enabled break-glass tokens, the one that expires first at the start.
    pub fn break_glass_tokens(&self) -> Vec<Arc<Token>> {
        let mut tokens = self.tokens.select(|token| token.is_break_glass && token.enabled);
        tokens.sort_by_key(|token| token.expires_at);
        tokens
    }

    pub fn get(&self, name: &str) -> TokenEntry {
        let token = self.tokens.get(name);
        let user = token.as_ref().and_then(|token| self.users.get(&token.user));
        TokenEntry { token, secret: self.secrets.get(name), user }
    }

    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        self.users.get(name)
    }

    /// Returns the hash that the token `name` had, if the token or its Secret was deleted within the last
    /// second.
    pub fn just_revoked(&self, name: &str) -> Option<Arc<Hash>> {
        let token = self.tokens.just_removed(name);
        let secret = self.secrets.just_removed(name).or_else(|| token.as_ref().and(self.secrets.get(name)));
        TokenEntry { token, secret, user: None }.hash().cloned()
    }

    /// Looks for a token that did not match the `cached` entry, because the token may have just been created.
    ///
    /// The result of a lookup is never cached, because it could overwrite a watch event that deletes the
    /// token.
    pub async fn look_further(&self, name: &str, cached: &TokenEntry) -> Result<TokenEntry, Refusal> {
        if let Some(found) = self.lookups.find(name, cached.is_whole()).await {
            return found;
        }
        let is_arriving = !cached.is_whole() && (cached.token.is_some() || cached.secret.is_some());
        let time_limit = if is_arriving { TIMEOUT_IF_ARRIVING } else { TIMEOUT_OTHERWISE };
        let has_arrived = |(): &()| {
            let entry = self.get(name);
            entry.is_whole() && (!cached.is_whole() || entry.hash() != cached.hash())
        };
        let _ = timeout(time_limit, self.changes.subscribe().wait_for(has_arrived)).await;
        Ok(self.get(name))
    }

    /// Queues a token's objects to be checked against the datastore, if that is due. Returns how soon to call
    /// again.
    pub fn verify(&self, token: &Token, now: Now) -> Duration {
        let interval = self.watches.verification_interval();
        token.verified.run_if_due(interval, now.wall, || {
            let name = token.name.as_str();
            self.watches.verify_soon(TOKENS, name)
                && self.watches.verify_soon(SECRETS, name)
                && self.watches.verify_soon(USER_ATTRIBUTES, &token.user)
        });
        interval
    }

    /// Records that a token has authenticated a request as `identity`.
    pub fn note_use(&self, entry: &TokenEntry, identity: &Identity, now: Now) {
        self.bookkeeper.note(entry, identity, now.wall);
    }

    /// Adds a token, its Secret and its user, as the watches would.
    #[cfg(feature = "bench")]
    pub fn insert(&self, [token, secret, user]: &[crate::apiserver::client::Object; 3]) {
        use crate::apiserver::client::Sink;
        self.tokens.apply(token.name(), Token::decode(token));
        self.secrets.apply(secret.name(), Some(TokenSecret::decode(secret)));
        self.users.apply(user.name(), Some(User::decode(user)));
    }
}
