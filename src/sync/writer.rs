//! Taking a plan's steps, and planning anew when they turn out to be outdated.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{
    clusters::Clusters,
    error::SyncError,
    plan::{Facts, Notes, Plan},
    step::Step,
};
use crate::rancher::Switch;

/// How many keys are worked on at once.
pub const CONCURRENCY: usize = 16;

/// How long one look at the switch serves, so that a large clean-up does not ask for each token.
const SWITCH_CHECK: Duration = Duration::from_secs(1);

/// Writes for one position of the switch.
pub struct Writer<'a> {
    pub clusters: &'a Clusters,
    pub on: bool,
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
        let outcome = match trusted {
            Ok(plan) => self.take_steps(plan, written).await,
            Err(error) => Err(error),
        };
        if !matches!(outcome, Err(SyncError::Outdated)) {
            return outcome;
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
        if self.clusters.switch().await?.is_some_and(Switch::wants_mirror) != self.on {
            return Err(SyncError::Outdated);
        }
        *seen.lock() = Instant::now();
        Ok(())
    }
}
