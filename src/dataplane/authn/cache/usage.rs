//! Recording a token's use for Rancher (`lastUsedAt`), and asking Rancher to refresh a user's groups
//! (`needsRefresh`).
//!
//! A request only adds an entry to a bounded queue, so nothing in this module can delay or fail a request.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use http::StatusCode;
use jiff::Timestamp;
use moka::sync::Cache;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::{table::CacheTable, watched::WatchedCache};
use crate::{
    apiserver::client::{Api, CONFIG_MAPS},
    common::{
        identity::{Identity, Name},
        telemetry::{LogThrottle, Metrics},
    },
    resources::rancher::ace::{
        AceApi, DEBOUNCE_NAME, Debounce, TOKENS, Token, TokenEntry, USER_ATTRIBUTES, User,
    },
};

const INTERVAL_SECONDS: u64 = 60;
const QUEUE_LENGTH: usize = 4096;
const WRITES_IN_FLIGHT: usize = 4;

static FAILURES: LogThrottle = LogThrottle::per_second(1);

struct Use {
    token: Arc<Token>,
    user: Option<Arc<User>>,
    at: Timestamp,
}

/// The queue of token uses. Dropping it stops the watch, and the writer stops once the queue is empty.
pub(super) struct UsageRecorder {
    queue: mpsc::Sender<Use>,
    metrics: Arc<Metrics>,
    pub debounce: Arc<CacheTable<Debounce>>,
    /// The debounce is watched apart from the tokens, because a failure to read it must never fail a request.
    _watch: WatchedCache,
}

impl UsageRecorder {
    /// Starts watching the debounce, and starts the task that writes the queued uses.
    pub(super) fn start(ace: &AceApi, max_age: Duration, metrics: Arc<Metrics>) -> Self {
        let decode = |object: &_| Some(Debounce::decode(object));
        let debounce = Arc::new(CacheTable::new(CONFIG_MAPS, decode, &watch::Sender::new(())));
        let (queue, mut uses) = mpsc::channel(QUEUE_LENGTH);
        let writer = UsageWriter {
            tokens: ace.of(TOKENS),
            users: ace.of(USER_ATTRIBUTES),
            metrics: metrics.clone(),
            debounce: debounce.clone(),
            written: Cache::builder().time_to_live(Duration::from_secs(INTERVAL_SECONDS - 1)).build(),
        };
        tokio::spawn(async move {
            let uses = futures_util::stream::poll_fn(|cx| uses.poll_recv(cx));
            uses.for_each_concurrent(WRITES_IN_FLIGHT, |used| writer.write(used)).await;
        });
        let _watch = WatchedCache::new("the debounce", max_age).watch(ace.debounce(), debounce.clone());
        Self { queue, metrics, debounce, _watch }
    }

    pub(super) fn note(&self, entry: &TokenEntry, identity: &Identity, now: Timestamp) {
        let Some(token) = &entry.token else { return };
        // A token of the probe's user that has groups is counted, so that the name cannot be used to hide one.
        if token.is_probe() && identity.claims().groups().is_empty() {
            return;
        }
        if token.is_local {
            self.metrics.local_token_uses.inc();
        }
        // If the queue is full, the next request tries again.
        token.use_noted.run_if_due(Duration::from_secs(INTERVAL_SECONDS), now, || {
            self.queue.try_send(Use { token: token.clone(), user: entry.user.clone(), at: now }).is_ok()
        });
    }
}

struct UsageWriter {
    tokens: Api,
    users: Api,
    metrics: Arc<Metrics>,
    debounce: Arc<CacheTable<Debounce>>,
    /// The tokens that were written recently. A token's own timer is lost whenever the token is decoded
    /// again, so this cache also enforces the interval.
    written: Cache<Name, ()>,
}

impl UsageWriter {
    async fn write(&self, Use { token, user, at }: Use) {
        if !self.written.entry_by_ref(&token.name).or_insert(()).is_fresh() {
            return;
        }
        if token.is_local {
            info!(token = token.name.as_str(), user = &*token.user, "a local token is in use");
        }
        self.patch(&self.tokens, token.name.as_str(), Token::encode_use(at)).await;
        let Some(user) = user else { return };
        let interval = self.debounce.get(DEBOUNCE_NAME).and_then(|debounce| debounce.interval());
        let is_due = interval
            .zip(user.last_refresh)
            .is_some_and(|(interval, last)| at.duration_since(last) >= interval);
        if is_due && !user.needs_refresh {
            self.patch(&self.users, &token.user, json!({"needsRefresh": true})).await;
        }
    }

    /// Writes with a merge patch, which does not conflict with Rancher's own writes.
    async fn patch(&self, api: &Api, name: &str, fields: Value) {
        let result = match api.patch(name, fields).await {
            Ok(()) => "success",
            Err(error) if error.is(StatusCode::NOT_FOUND) => return,
            Err(error) => {
                if let Some(suppressed) = FAILURES.admit() {
                    warn!(name, %error, suppressed, "cannot record a token's use for Rancher");
                }
                "failure"
            }
        };
        self.metrics.bookkeeping_writes.inc([result]);
    }
}
