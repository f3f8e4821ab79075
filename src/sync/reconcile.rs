//! When to believe the view.
//!
//! News from Rancher is passed on at once. A difference that appears with no such news may only mean
//! that the view is behind, while Rancher's own mirror or another copy of `sync` is not. "Repairing"
//! that would bring back a revoked token, and start a fight. So both clusters are read again first.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use backon::ExponentialBackoff;
use parking_lot::Mutex;
use tracing::{debug, info, warn};

use super::{
    error::SyncError,
    key::Key,
    plan::{Facts, Notes},
    skip::{Skip, USER_DIFFERS, USER_DIFFERS_REMEDY},
    step::Step,
    writer::Writer,
};
use crate::{k8s::backoff, telemetry::LogThrottle};

/// How long our own write may take to come back by watch, before we go and look.
const ECHO: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(15);

static FAILURES: LogThrottle = LogThrottle::per_second(2);

/// How each token and user stood after its last run. Those that Rancher lacks take no room.
#[derive(Default)]
pub struct Ledger(Mutex<HashMap<Key, Box<Progress>>>);

#[derive(Default)]
struct Progress {
    fingerprint: Option<u64>,

    skip: Option<Skip>,
    user_differs: bool,
    /// It has been given time for news to arrive.
    has_waited: bool,
    wrote_at: Option<Instant>,
    /// The delays still to come, while it fails.
    retries: Option<Box<ExponentialBackoff>>,
    is_failing: bool,
    notes: Notes,
}

impl Ledger {
    /// Brings one key up to date, or says when to try again.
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

    /// Whether the last attempt to write some part of the directory failed.
    pub fn is_directory_failing(&self) -> bool {
        self.0.lock().iter().any(|(key, progress)| key.is_of_directory() && progress.is_failing)
    }

    /// How many tokens are skipped for each reason.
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
    /// Takes it out for one run, and leaves what others read meanwhile.
    fn check_out(&mut self) -> Self {
        std::mem::replace(self, Self { skip: self.skip, is_failing: self.is_failing, ..Self::default() })
    }

    async fn reconcile(&mut self, writer: &Writer<'_>, key: &Key, facts: &mut Facts) -> Option<Duration> {
        let fingerprint = facts.fingerprint();
        let is_news = fingerprint != self.fingerprint;
        let trusted = match facts.plan(writer.clusters, &mut self.notes).await {
            // A change that needs no write may be one that a stalled downstream watch hides.
            Ok(plan) if plan.steps.is_empty() && is_news && self.fingerprint.is_some() => {
                Err(SyncError::Outdated)
            }
            Ok(plan) if plan.steps.is_empty() || is_news => Ok(plan),
            Ok(_) if self.wrote_at.is_some_and(|at| at.elapsed() < ECHO) => return Some(ECHO),
            // Reading the directory's sources again is costly, and another copy of `sync` is often just ahead of us.
            Ok(_) if key.is_of_directory() && !std::mem::replace(&mut self.has_waited, true) => {
                return Some(ECHO);
            }
            Ok(plan) if plan.steps.iter().all(Step::is_report) => Ok(plan),
            Ok(_) => Err(SyncError::Outdated),
            failed => failed,
        };
        let mut written = Vec::new();
        let outcome = writer.write(facts, trusted, &mut self.notes, &mut written).await;
        for step in written {
            self.wrote_at = Some(Instant::now());
            self.notes.wrote(&step);
            if step.is_report() { debug!(%step, "wrote") } else { info!(%step, "wrote") }
        }
        self.is_failing = outcome.is_err();
        match outcome {
            Ok(plan) => {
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
                self.has_waited = false;
                None
            }
            Err(error) => Some(self.failed(&error)),
        }
    }

    fn failed(&mut self, error: &SyncError) -> Duration {
        if !matches!(error, SyncError::Outdated)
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
