//! Telling Rancher which tokens are in use, and which users are due for a refresh.
//!
//! A request only ever offers a note to a bounded queue, so nothing here can delay or fail one.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use moka::sync::Cache;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tracing::warn;

use super::table::Table;
use crate::{
    config::Namespace,
    identity::Name,
    k8s::{DEBOUNCE_NAME, TOKENS, USER_ATTRIBUTES},
    rancher::ace::{Debounce, Token, User},
    telemetry::{LogThrottle, METRICS},
    upstream::describe,
};

const INTERVAL_SECONDS: u64 = 60;
const QUEUE_LENGTH: usize = 4096;
const WRITES_IN_FLIGHT: usize = 4;

static FAILURES: LogThrottle = LogThrottle::per_second(1);

struct Use {
    token: Arc<Token>,
    user: Arc<User>,
    at: Timestamp,
}

pub(super) struct Bookkeeper(mpsc::Sender<Use>);

impl Bookkeeper {
    /// Also returns the task that does the writing.
    pub(super) fn new(
        client: &Client,
        namespace: &Namespace,
        debounce: Arc<Table<Debounce>>,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (queue, mut uses) = mpsc::channel(QUEUE_LENGTH);
        let writer = UsageWriter {
            tokens: TOKENS.api(client, namespace),
            users: USER_ATTRIBUTES.api(client, namespace),
            debounce,
            written: Cache::builder().time_to_live(Duration::from_secs(INTERVAL_SECONDS - 1)).build(),
        };
        let task = async move {
            let uses = futures_util::stream::poll_fn(|cx| uses.poll_recv(cx));
            uses.for_each_concurrent(WRITES_IN_FLIGHT, |used| writer.write(used)).await;
        };
        (Self(queue), task)
    }

    pub(super) fn note(&self, token: &Arc<Token>, user: &Arc<User>, now: Timestamp) {
        let noted = &token.use_noted.0;
        if now.as_second().abs_diff(noted.load(Relaxed)) <= INTERVAL_SECONDS {
            return;
        }
        // With the queue full the mark stays as it is, and the next request tries again.
        if self.0.try_send(Use { token: token.clone(), user: user.clone(), at: now }).is_ok() {
            noted.store(now.as_second(), Relaxed);
        }
    }
}

struct UsageWriter {
    tokens: Api<DynamicObject>,
    users: Api<DynamicObject>,
    debounce: Arc<Table<Debounce>>,
    /// A token's mark is lost whenever its record is read anew; this keeps the interval all the same.
    written: Cache<Name, ()>,
}

impl UsageWriter {
    async fn write(&self, Use { token, user, at }: Use) {
        if !self.written.entry_by_ref(&token.name).or_insert(()).is_fresh() {
            return;
        }
        let last_used = json!({"lastUsedAt": at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()});
        patch(&self.tokens, token.name.as_str(), last_used).await;
        let debounce = self.debounce.get(DEBOUNCE_NAME);
        let is_due = debounce
            .zip(user.last_refresh)
            .is_some_and(|(debounce, last)| at.duration_since(last) >= debounce.0);
        if is_due && !user.needs_refresh {
            patch(&self.users, &token.user, json!({"needsRefresh": true})).await;
        }
    }
}

/// A merge patch, which neither conflicts with Rancher's writes nor brings back what was deleted.
async fn patch(api: &Api<DynamicObject>, name: &str, fields: Value) {
    let result = match api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(fields)).await {
        Ok(_) => "success",
        Err(kube::Error::Api(status)) if status.code == 404 => return,
        Err(error) => {
            if let Some(suppressed) = FAILURES.admit() {
                warn!(name, error = describe(&error), suppressed, "cannot record a token's use for Rancher");
            }
            "failure"
        }
    };
    METRICS.bookkeeping_writes.get_or_create(&[("result", result)]).inc();
}
