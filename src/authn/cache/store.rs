//! The three tables as one cache, with what is asked of the apiserver when they miss.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::watch::Sender, task::JoinSet, time::timeout};

use super::{bookkeeping::Bookkeeper, lookup::Lookups, table::Table};
use crate::{
    config::Namespace,
    rancher::{
        Hash,
        ace::{Debounce, Record, SecretHash, Token, User},
    },
    refusal::{Reason, Refusal},
    telemetry::METRICS,
    upstream::Upstream,
    util::clock::Now,
};

/// How long to wait for the watches when no lookup can be spared: longer if a part has arrived.
const PATIENCE_IF_ARRIVING: Duration = Duration::from_millis(300);
const PATIENCE_OTHERWISE: Duration = Duration::from_millis(20);

/// What is known under one token name.
#[derive(Clone, Default)]
pub struct Entry {
    pub token: Option<Arc<Token>>,
    pub hash: Option<Arc<Hash>>,
    pub user: Option<Arc<User>>,
}

impl Entry {
    fn is_whole(&self) -> bool {
        self.token.is_some() && self.hash.is_some() && self.user.is_some()
    }
}

/// Exists while ACE is switched on. Dropping it stops its watches and deletes nothing.
pub struct TokenCache {
    pub(super) tokens: Arc<Table<Token>>,
    pub(super) hashes: Arc<Table<SecretHash>>,
    pub(super) users: Arc<Table<User>>,
    pub(super) lookups: Lookups,
    pub(super) bookkeeper: Bookkeeper,
    pub(super) changes: Sender<()>,
    pub(super) max_age: Sender<Duration>,
    pub(super) _tasks: JoinSet<()>,
}

impl TokenCache {
    /// Installs the CRDs if they are missing and starts watching. Every change is signalled on `changes`.
    pub fn start(upstream: &Upstream, namespace: &Namespace, max_age: Duration, changes: Sender<()>) -> Self {
        let (client, max_age, mut tasks) = (upstream.client(), Sender::new(max_age), JoinSet::new());
        macro_rules! table {
            ($record:ty) => {{
                let table = Table::<$record>::new(namespace, &changes);
                tasks.spawn(table.clone().keep_current(
                    client.clone(),
                    upstream.moves(),
                    max_age.subscribe(),
                ));
                table
            }};
        }
        let (tokens, hashes, users, debounce) =
            (table!(Token), table!(SecretHash), table!(User), table!(Debounce));
        let (bookkeeper, writer) = Bookkeeper::new(&client, namespace, debounce);
        tasks.spawn(writer);
        let lookups = Lookups::new(client, namespace.clone());
        Self { tokens, hashes, users, lookups, bookkeeper, changes, max_age, _tasks: tasks }
    }

    pub fn set_max_age(&self, max_age: Duration) {
        self.max_age.send_if_modified(|current| std::mem::replace(current, max_age) != max_age);
    }

    /// The oldest table's. The debounce is not among them: bookkeeping never fails a request.
    fn age(&self, now: Instant) -> Option<Duration> {
        Some(self.tokens.age(now)?.max(self.hashes.age(now)?).max(self.users.age(now)?))
    }

    /// How much longer the cache may be trusted without word from the apiserver.
    pub fn trusted_for(&self, max_age: Duration, now: Instant) -> Result<Duration, Refusal> {
        let age = self.age(now);
        age.and_then(|age| max_age.checked_sub(age)).ok_or_else(|| self.unavailable(age))
    }

    #[cold]
    fn unavailable(&self, age: Option<Duration>) -> Refusal {
        let trouble =
            [self.tokens.trouble(), self.hashes.trouble(), self.users.trouble()].into_iter().flatten().next();
        let refusal = |message: String| Refusal::new(Reason::CacheUnavailable, message);
        match (age, trouble) {
            (None, None) => refusal("the token cache is still loading".into()).retry_soon(),
            (None, Some(trouble)) => {
                refusal("the token cache is not loaded; the proxy's log and /readyz say why".into())
                    .with_detail(trouble)
            }
            (Some(age), _) => refusal(format!(
                "the token cache is stale: the apiserver has not confirmed it for {} s, so no token is trusted",
                age.as_secs()
            )),
        }
    }

    pub fn went_silent_since(&self, moment: Instant) -> bool {
        self.tokens.last_silence() > Some(moment)
    }

    /// For readiness.
    pub fn problems(&self) -> Vec<String> {
        fn problem<R: Record>(table: &Table<R>, max_age: Duration) -> Option<String> {
            let state = match table.age(Instant::now()) {
                None => "not loaded".into(),
                Some(age) if age > max_age => format!("stale, last confirmed {} s ago", age.as_secs()),
                Some(_) => return None,
            };
            let trouble = table.trouble().unwrap_or_else(|| "waiting for the apiserver".into());
            Some(format!("the cache of {} is {state}: {trouble}", R::RESOURCE.plural))
        }
        let max_age = *self.max_age.borrow();
        let all =
            [problem(&self.tokens, max_age), problem(&self.hashes, max_age), problem(&self.users, max_age)];
        all.into_iter().flatten().collect()
    }

    pub fn update_gauges(&self) {
        METRICS.cache_age.set(self.age(Instant::now()).unwrap_or_default().as_secs_f64());
    }

    pub fn get(&self, name: &str) -> Entry {
        let token = self.tokens.get(name);
        let hash = self.hash_of(name, token.as_deref());
        Entry { user: token.as_ref().and_then(|token| self.users.get(&token.user)), token, hash }
    }

    fn hash_of(&self, name: &str, token: Option<&Token>) -> Option<Arc<Hash>> {
        match token.and_then(|token| token.inline_hash.as_ref()) {
            Some(inline) => inline.as_ref().ok().cloned(),
            None => self.hashes.get(name).map(|secret| secret.0.clone()),
        }
    }

    /// The hash that `name` had, if its token or its Secret was deleted within the last second.
    pub fn just_revoked(&self, name: &str) -> Option<Arc<Hash>> {
        let of_token = self.tokens.just_removed(name).and_then(|token| self.hash_of(name, Some(&token)));
        of_token.or_else(|| Some(self.hashes.just_removed(name)?.0.clone()))
    }

    /// For a token that the `cached` entry does not explain, as it may be a moment old.
    ///
    /// What a lookup finds is never put in the index: it could overtake the watch event that deletes it.
    pub async fn look_further(&self, name: &str, cached: &Entry) -> Result<Entry, Refusal> {
        if let Some(found) = self.lookups.find(name, cached.is_whole()).await {
            return found;
        }
        let is_arriving = !cached.is_whole() && (cached.token.is_some() || cached.hash.is_some());
        let patience = if is_arriving { PATIENCE_IF_ARRIVING } else { PATIENCE_OTHERWISE };
        let has_arrived = |(): &()| {
            let entry = self.get(name);
            entry.is_whole() && (!cached.is_whole() || entry.hash != cached.hash)
        };
        let _ = timeout(patience, self.changes.subscribe().wait_for(has_arrived)).await;
        Ok(self.get(name))
    }

    /// Has `lastUsedAt` and `needsRefresh` written in the background, if they are due.
    pub fn note_use(&self, token: &Arc<Token>, user: &Arc<User>, now: Now) {
        self.bookkeeper.note(token, user, now.wall);
    }
}
