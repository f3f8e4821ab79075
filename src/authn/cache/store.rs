//! The token cache: tokens, Secrets and users, with a fallback to the apiserver on a miss.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::watch, task::JoinSet, time::timeout};

use super::{bookkeeping::Bookkeeper, lookup::Lookups, table::CacheTable};
use crate::{
    k8s::{Api, CONFIG_MAPS, Freshness, Resource, SECRETS, follow, verification_interval},
    rancher::{
        Hash,
        ace::{AceApi, Debounce, Entry, TOKENS, Token, TokenSecret, USER_ATTRIBUTES, User},
    },
    refusal::{Reason, Refusal},
    telemetry::Metrics,
    util::clock::Now,
};

/// How long to wait for the watches when the lookup rate limit is reached. The wait is longer if some of the
/// token's objects have arrived.
const PATIENCE_IF_ARRIVING: Duration = Duration::from_millis(300);
const PATIENCE_OTHERWISE: Duration = Duration::from_millis(20);

/// The tokens of one cluster. The cache exists while ACE is switched on, and dropping it stops its watches.
pub struct TokenCache {
    tokens: Arc<CacheTable<Token>>,
    secrets: Arc<CacheTable<TokenSecret>>,
    users: Arc<CacheTable<User>>,
    debounce: Arc<CacheTable<Debounce>>,
    lookups: Lookups,
    bookkeeper: Bookkeeper,
    changes: watch::Sender<()>,
    max_age: watch::Sender<Duration>,
    tasks: JoinSet<()>,
}

impl TokenCache {
    /// Installs the CRDs if they are missing and starts watching. Every change is signalled on `changes`.
    pub fn start(
        ace: &AceApi,
        max_age: Duration,
        changes: watch::Sender<()>,
        metrics: &Arc<Metrics>,
    ) -> Self {
        let mut cache = Self::new(ace, max_age, changes, metrics);
        cache.keep_current(cache.tokens.clone(), ace.of(TOKENS));
        cache.keep_current(cache.secrets.clone(), ace.opaque_secrets());
        cache.keep_current(cache.users.clone(), ace.of(USER_ATTRIBUTES));
        cache.keep_current(cache.debounce.clone(), ace.debounce());
        cache
    }

    fn new(ace: &AceApi, max_age: Duration, changes: watch::Sender<()>, metrics: &Arc<Metrics>) -> Self {
        let debounce =
            Arc::new(CacheTable::new(CONFIG_MAPS, |object| Some(Debounce::decode(object)), &changes));
        let (bookkeeper, writer) = Bookkeeper::new(ace, debounce.clone(), metrics.clone());
        Self {
            tokens: Arc::new(CacheTable::new(TOKENS, Token::decode, &changes)),
            secrets: Arc::new(CacheTable::new(SECRETS, TokenSecret::decode_if_hash, &changes)),
            users: Arc::new(CacheTable::new(USER_ATTRIBUTES, |object| Some(User::decode(object)), &changes)),
            debounce,
            lookups: Lookups::new(ace.clone(), metrics.clone()),
            bookkeeper,
            changes,
            max_age: watch::Sender::new(max_age),
            tasks: JoinSet::from_iter([writer]),
        }
    }

    fn keep_current<R: PartialEq + Send + Sync + 'static>(&mut self, table: Arc<CacheTable<R>>, api: Api) {
        let max_age = self.max_age.subscribe();
        self.tasks.spawn(async move {
            follow(table.resource.plural, &api, &*table, &table.freshness, max_age).await
        });
    }

    pub fn set_max_age(&self, max_age: Duration) {
        self.max_age.send_if_modified(|current| std::mem::replace(current, max_age) != max_age);
    }

    /// The tables that a login depends on. The debounce is not among them: bookkeeping never fails a request.
    fn freshness(&self) -> [(Resource, &Freshness); 3] {
        [
            (TOKENS, &self.tokens.freshness),
            (SECRETS, &self.secrets.freshness),
            (USER_ATTRIBUTES, &self.users.freshness),
        ]
    }

    /// The age of the oldest table; `None` until all are loaded.
    pub fn age(&self, now: Instant) -> Option<Duration> {
        self.freshness()
            .iter()
            .try_fold(Duration::ZERO, |oldest, (_, table)| Some(oldest.max(table.age(now)?)))
    }

    /// How much longer the cache may be trusted without word from the apiserver.
    pub fn trusted_for(&self, now: Instant) -> Result<Duration, Refusal> {
        let age = self.age(now);
        age.and_then(|age| self.max_age.borrow().checked_sub(age)).ok_or_else(|| self.unavailable(age))
    }

    #[cold]
    fn unavailable(&self, age: Option<Duration>) -> Refusal {
        let problem = self.freshness().iter().find_map(|(_, table)| table.problem());
        let refusal = |message: String| Refusal::new(Reason::CacheUnavailable, message);
        match (age, problem) {
            (None, None) => refusal("the token cache is still loading".into()).retry_soon(),
            (None, Some(problem)) => {
                refusal("the token cache is not loaded; the proxy's log and /readyz say why".into())
                    .with_detail(problem.to_string())
            }
            (Some(age), _) => refusal(format!(
                "the token cache is stale: the apiserver has not confirmed it for {} s, so no token is trusted",
                age.as_secs()
            )),
        }
    }

    pub fn went_silent_since(&self, moment: Instant) -> bool {
        self.tokens.freshness.went_silent_since(moment)
    }

    /// What keeps the cache from being ready, a line each.
    pub fn problems(&self) -> Vec<String> {
        let max_age = *self.max_age.borrow();
        self.freshness()
            .into_iter()
            .filter_map(|(resource, table)| table.shortfall(resource.plural, max_age))
            .collect()
    }

    /// Returns the number of cached objects of each resource.
    pub fn sizes(&self) -> [(&'static str, usize); 4] {
        [
            (TOKENS.plural, self.tokens.len()),
            (SECRETS.plural, self.secrets.len()),
            (USER_ATTRIBUTES.plural, self.users.len()),
            (CONFIG_MAPS.plural, self.debounce.len()),
        ]
    }

    pub fn get(&self, name: &str) -> Entry {
        let token = self.tokens.get(name);
        let user = token.as_ref().and_then(|token| self.users.get(&token.user));
        Entry { token, secret: self.secrets.get(name), user }
    }

    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        self.users.get(name)
    }

    /// Returns the hash that the token `name` had, if the token or its Secret was deleted within the last
    /// second.
    pub fn just_revoked(&self, name: &str) -> Option<Arc<Hash>> {
        let token = self.tokens.just_removed(name);
        let secret = self.secrets.just_removed(name).or_else(|| token.as_ref().and(self.secrets.get(name)));
        Entry { token, secret, user: None }.hash().cloned()
    }

    /// Looks for a token that did not match the `cached` entry, because the token may have just been created.
    ///
    /// The result of a lookup is never cached, because it could overwrite a watch event that deletes the
    /// token.
    pub async fn look_further(&self, name: &str, cached: &Entry) -> Result<Entry, Refusal> {
        if let Some(found) = self.lookups.find(name, cached.is_whole()).await {
            return found;
        }
        let is_arriving = !cached.is_whole() && (cached.token.is_some() || cached.secret.is_some());
        let patience = if is_arriving { PATIENCE_IF_ARRIVING } else { PATIENCE_OTHERWISE };
        let has_arrived = |(): &()| {
            let entry = self.get(name);
            entry.is_whole() && (!cached.is_whole() || entry.hash() != cached.hash())
        };
        let _ = timeout(patience, self.changes.subscribe().wait_for(has_arrived)).await;
        Ok(self.get(name))
    }

    /// Queues a token's objects to be checked against the datastore, if that is due. Returns how soon to call
    /// again.
    pub fn verify(&self, token: &Token, now: Now) -> Duration {
        let interval = verification_interval(*self.max_age.borrow());
        token.verified.run_if_due(interval, now.wall, || {
            let name = token.name.as_str();
            self.tokens.freshness.verify_soon(name)
                && self.secrets.freshness.verify_soon(name)
                && self.verify_user_soon(&token.user)
        });
        interval
    }

    /// Queues a user's attribute to be checked against the datastore. Returns false if the queue is full.
    pub fn verify_user_soon(&self, name: &str) -> bool {
        self.users.freshness.verify_soon(name)
    }

    /// Queues the writes of `lastUsedAt` and `needsRefresh`, if they are due.
    pub fn note_use(&self, entry: &Entry, now: Now) {
        self.bookkeeper.note(entry, now.wall);
    }
}

#[cfg(feature = "bench")]
mod detached {
    use super::*;
    use crate::{
        k8s::{Client, Object, Sink},
        upstream::Upstream,
    };

    impl TokenCache {
        /// A cache with no apiserver behind it.
        pub fn detached() -> Self {
            let ace = AceApi { client: Client::new(&Upstream::detached()), namespace: Default::default() };
            let cache = Self::new(&ace, Duration::MAX, watch::Sender::new(()), &Arc::default());
            for (_, table) in cache.freshness() {
                table.assume_current();
            }
            cache
        }

        pub fn insert(&self, token: &Object, secret: &Object, user: &Object) {
            self.tokens.apply(token.name(), Token::decode(token));
            self.secrets.apply(secret.name(), Some(TokenSecret::decode(secret)));
            self.users.apply(user.name(), Some(User::decode(user)));
        }
    }
}
