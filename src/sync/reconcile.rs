//! Reconciling one key, and deciding whether the cached view can be trusted for its writes.
//!
//! A change in Rancher is applied immediately. A difference that appears without such a change may only mean
//! that this view is behind Rancher's own mirror or another replica. Repairing that difference would restore
//! a revoked token and start a fight between the writers, so both clusters are read again first.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use backon::ExponentialBackoff;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::{
    error::{
        Outcome::{Done, Stale},
        SyncError,
    },
    key::Key,
    plan::{Facts, Notes},
    skip::{Skip, USER_DIFFERS, USER_DIFFERS_REMEDY},
    step::Step,
    writer::Writer,
};
use crate::{apiserver::client::backoff, common::telemetry::LogThrottle};

/// How long one of `sync`'s own writes may take to appear in the watch before the object is read directly.
const ECHO: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(15);

static FAILURES: LogThrottle = LogThrottle::per_second(2);

/// The state of each key after its last reconciliation. Keys that Rancher lacks have no entry.
#[derive(Default)]
pub struct Reconciler(Mutex<HashMap<Key, Box<Progress>>>);

#[derive(Default)]
struct Progress {
    fingerprint: Option<u64>,

    skip: Option<Skip>,
    user_differs: bool,
    /// Whether the key has already been postponed once to wait for a change in Rancher.
    has_waited: bool,
    wrote_at: Option<Instant>,
    /// The remaining retry delays, while the key is failing.
    retries: Option<Box<ExponentialBackoff>>,
    is_failing: bool,
    notes: Notes,
}

impl Reconciler {
    /// Brings one key up to date, or returns the delay before a retry.
    pub async fn reconcile(&self, writer: &Writer<'_>, key: &Key, mut facts: Facts) -> Option<Duration> {
        let mut entry = self.0.lock().get_mut(key).map(|entry| entry.check_out()).unwrap_or_default();
        let retry = entry.reconcile(writer, key, &mut facts).await;
        if entry.fingerprint.is_some() || entry.user_differs || retry.is_some() {
            self.0.lock().insert(key.clone(), Box::new(entry));
        } else {
            self.0.lock().remove(key);
        }
        retry
    }

    /// Returns whether the last attempt to write any part of the directory failed.
    pub fn is_directory_failing(&self) -> bool {
        self.0.lock().iter().any(|(key, progress)| key.is_of_directory() && progress.is_failing)
    }

    /// Returns the number of skipped tokens for each reason.
    pub fn skipped(&self) -> BTreeMap<&'static str, i64> {
        let mut skipped = BTreeMap::from(Skip::REASONS.map(|reason| (reason, 0)));
        let entries = self.0.lock();
        let tokens = entries.iter().filter(|(key, _)| matches!(key, Key::Token(_)));
        for skip in tokens.filter_map(|(_, entry)| entry.skip) {
            *skipped.entry(skip.reason()).or_default() += 1;
        }
        skipped
    }
}

impl Progress {
    /// Takes the state for one reconciliation, and leaves behind the fields that other tasks read.
    fn check_out(&mut self) -> Self {
        std::mem::replace(self, Self { skip: self.skip, is_failing: self.is_failing, ..Self::default() })
    }

    async fn reconcile(&mut self, writer: &Writer<'_>, key: &Key, facts: &mut Facts) -> Option<Duration> {
        let fingerprint = facts.fingerprint();
        let is_changed = fingerprint != self.fingerprint;
        let trusted = match facts.plan(writer.clusters, &mut self.notes).await {
            Err(error) => return Some(self.retry_after(Some(error))),
            Ok(Stale) => Stale,
            // A change that seems to need no write may be hidden by a stalled downstream watch.
            Ok(Done(plan)) if plan.steps.is_empty() && is_changed && self.fingerprint.is_some() => Stale,
            Ok(Done(plan)) if plan.steps.is_empty() || is_changed => Done(plan),
            Ok(_) if self.wrote_at.is_some_and(|at| at.elapsed() < ECHO) => return Some(ECHO),
            // Listing the directory's sources again is expensive, and another replica is often only a moment ahead.
            Ok(_) if key.is_of_directory() && !std::mem::replace(&mut self.has_waited, true) => {
                return Some(ECHO);
            }
            Ok(Done(plan)) if plan.steps.iter().all(Step::is_report) => Done(plan),
            Ok(_) => Stale,
        };
        let mut written = Vec::new();
        let outcome = writer.write(facts, trusted, &mut self.notes, &mut written).await;
        for step in written {
            self.wrote_at = Some(Instant::now());
            self.notes.wrote(&step);
            if step.is_report() { debug!(%step, "wrote") } else { info!(%step, "wrote") }
        }
        let Ok(Done(plan)) = outcome else { return Some(self.retry_after(outcome.err())) };
        if let Some(reason) = plan.skip.filter(|_| plan.skip != self.skip) {
            warn!(%reason, remedy = reason.remedy(), "cannot mirror {key}");
        }
        if plan.user_differs && !self.user_differs {
            warn_of_difference(key);
        }
        self.user_differs = plan.user_differs;
        self.fingerprint = fingerprint;
        self.skip = plan.skip;
        self.retries = None;
        self.is_failing = false;
        self.has_waited = false;
        None
    }

    /// Returns the delay before the next attempt. Without an `error`, the attempt was only based on a stale read.
    fn retry_after(&mut self, error: Option<SyncError>) -> Duration {
        self.is_failing = true;
        if let Some(error) = error
            && let Some(suppressed) = FAILURES.admit()
        {
            warn!(%error, suppressed, "will try again");
        }
        self.retries.get_or_insert_with(|| backoff(LAST_RETRY).into()).next().unwrap_or(LAST_RETRY)
    }
}

pub fn warn_of_difference(user: &Key) {
    warn!(reason = USER_DIFFERS, remedy = USER_DIFFERS_REMEDY, "cannot mirror {user}");
}
