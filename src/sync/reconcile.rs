//! When to believe the view.
//!
//! News from Rancher is passed on at once. A difference that appears with no such news may only mean
//! that the view is behind, while Rancher's own mirror or another copy of `sync` is not. "Repairing"
//! that would bring back a revoked token, and start a fight. So both clusters are read again first.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::{debug, info, warn};

use super::{
    clusters::{Clusters, SyncError},
    plan::{Facts, Key, Notes, Plan},
    skip::{Skip, USER_DIFFERS, USER_DIFFERS_REMEDY},
    step::Step,
};
use crate::telemetry::LogThrottle;

/// How long our own write may take to come back by watch, before we go and look.
const ECHO: Duration = Duration::from_millis(250);
/// How long one look at the switch serves, so that a large clean-up does not ask for each token.
const SWITCH_CHECK: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(15);

static FAILURES: LogThrottle = LogThrottle::per_second(2);

/// Writes for one position of the switch.
pub struct Writer<'a> {
    clusters: &'a Clusters,
    on: bool,
    /// When the switch was last seen in that position. `None` if it is ignored.
    switch_seen: Option<Mutex<Instant>>,
}

impl<'a> Writer<'a> {
    pub fn new(clusters: &'a Clusters, on: bool, always: bool) -> Self {
        Self { clusters, on, switch_seen: (!always).then(|| Mutex::new(Instant::now())) }
    }

    /// Takes the plan's steps, moving each that wrote to `written`. If there is no plan to trust, or it
    /// turns out to be outdated, plans anew from fresh reads.
    pub async fn write(
        &self,
        facts: &mut Facts,
        trusted: Result<Plan, SyncError>,
        notes: &mut Notes,
        written: &mut Vec<Step>,
    ) -> Result<Plan, SyncError> {
        match async { self.take_steps(trusted?, written).await }.await {
            Err(SyncError::Outdated) => {}
            done => return done,
        }
        facts.reread_downstream(self.clusters).await?;
        match facts.plan(self.clusters, notes).await {
            Ok(plan) if plan.steps.is_empty() => return Ok(plan),
            Ok(_) | Err(SyncError::Outdated) => {}
            failed => return failed,
        }
        self.confirm_switch().await?;
        if self.on {
            facts.reread_management(self.clusters).await?;
        }
        self.take_steps(facts.plan(self.clusters, notes).await?, written).await
    }

    async fn take_steps(&self, mut plan: Plan, written: &mut Vec<Step>) -> Result<Plan, SyncError> {
        for step in std::mem::take(&mut plan.steps) {
            if self.clusters.write(&step).await? {
                written.push(step);
            }
        }
        Ok(plan)
    }

    async fn confirm_switch(&self) -> Result<(), SyncError> {
        let due = self.switch_seen.as_ref().filter(|seen| seen.lock().elapsed() > SWITCH_CHECK);
        let Some(seen) = due else { return Ok(()) };
        if self.clusters.switch().await?.is_some_and(|switch| switch.on) != self.on {
            return Err(SyncError::Outdated);
        }
        *seen.lock() = Instant::now();
        Ok(())
    }
}

/// How each token and user stood after its last run. Those that Rancher lacks take no room.
#[derive(Default)]
pub struct Ledger(Mutex<HashMap<Key, Progress>>);

#[derive(Clone, Default)]
struct Progress {
    fingerprint: Option<u64>,
    is_mirrored: bool,
    skip: Option<Skip>,
    user_differs: bool,
    wrote_at: Option<Instant>,
    failures: u32,
    notes: Notes,
}

impl Ledger {
    /// Brings one key up to date, or says when to try again.
    pub async fn reconcile(&self, writer: &Writer<'_>, key: &Key, mut facts: Facts) -> Option<Duration> {
        let mut entry = self.0.lock().get(key).cloned().unwrap_or_default();
        let retry = entry.reconcile(writer, key, &mut facts).await;
        if entry.fingerprint.is_some() || entry.user_differs || retry.is_some() {
            self.0.lock().insert(key.clone(), entry);
        } else {
            self.0.lock().remove(key);
        }
        retry
    }

    pub fn clear(&self) {
        *self.0.lock() = HashMap::new();
    }

    /// How many tokens are mirrored, and how many are skipped for each reason.
    pub fn totals(&self) -> (i64, HashMap<&'static str, i64>) {
        let (mut mirrored, mut skipped) = (0, HashMap::from(Skip::REASONS.map(|reason| (reason, 0))));
        for entry in self.0.lock().values() {
            mirrored += i64::from(entry.is_mirrored);
            if let Some(skip) = entry.skip {
                *skipped.entry(skip.reason()).or_default() += 1;
            }
        }
        (mirrored, skipped)
    }
}

impl Progress {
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
            Ok(plan) if plan.steps.iter().all(Step::is_report) => Ok(plan),
            Ok(_) => Err(SyncError::Outdated),
            failed => failed,
        };
        let mut written = Vec::new();
        let outcome = writer.write(facts, trusted, &mut self.notes, &mut written).await;
        for step in written {
            self.wrote_at = Some(Instant::now());
            if step.is_report() { debug!(%step, "wrote") } else { info!(%step, "wrote") }
        }
        match outcome {
            Ok(plan) => {
                if let Some(reason) = plan.skip.filter(|_| plan.skip != self.skip) {
                    warn!(%reason, remedy = reason.remedy(), "cannot mirror {key}");
                }
                if plan.user_differs && !self.user_differs {
                    warn_of_difference(key);
                }
                self.user_differs = plan.user_differs;
                (self.fingerprint, self.failures) = (fingerprint, 0);
                (self.is_mirrored, self.skip) = (plan.is_mirrored, plan.skip);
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
        let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.failures)).min(LAST_RETRY);
        self.failures = self.failures.saturating_add(1);
        delay
    }
}

pub fn warn_of_difference(user: &Key) {
    warn!(reason = USER_DIFFERS, remedy = USER_DIFFERS_REMEDY, "cannot mirror {user}");
}
