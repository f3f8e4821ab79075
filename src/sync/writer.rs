//! Performing a plan's steps, and planning again from fresh reads when the plan is stale.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    cluster_state::ClusterState,
    clusters::Clusters,
    error::{
        Outcome::{self, Done, Stale},
        SyncError,
    },
    plan::{Facts, Notes, Plan},
    step::Step,
};

/// How many keys are reconciled concurrently.
pub const CONCURRENCY: usize = 16;
/// How long one read of the cluster's state is reused, so that a large cleanup does not read it for each token.
const STATE_MAX_AGE: Duration = Duration::from_secs(1);

/// The writer for a cluster in one state.
pub struct Writer<'a> {
    pub clusters: &'a Clusters,
    state: ClusterState,
    always: bool,
    /// When Rancher last confirmed `state`.
    confirmed_at: Mutex<Instant>,
}

impl<'a> Writer<'a> {
    pub fn new(clusters: &'a Clusters, state: ClusterState, always: bool) -> Self {
        Self { clusters, state, always, confirmed_at: Mutex::new(Instant::now()) }
    }

    pub fn is_serving(&self) -> bool {
        self.state == ClusterState::Served
    }

    /// Performs the steps of the `trusted` plan, and moves each one that wrote to `written`. If that plan is stale,
    /// reads both clusters again and performs a new plan.
    pub async fn write(
        &self,
        facts: &mut Facts,
        trusted: Outcome<Plan>,
        notes: &mut Notes,
        written: &mut Vec<Step>,
    ) -> Result<Outcome<Plan>, SyncError> {
        if let Done(plan) = self.take_steps(trusted, written).await? {
            return Ok(Done(plan));
        }
        facts.reread_downstream(self.clusters).await?;
        if let Done(plan) = facts.plan(self.clusters, notes).await?
            && plan.steps.is_empty()
        {
            return Ok(Done(plan));
        }
        if !self.is_state_current().await?
            || self.is_serving() && facts.reread_management(self.clusters).await? == Stale
        {
            return Ok(Stale);
        }
        self.take_steps(facts.plan(self.clusters, notes).await?, written).await
    }

    async fn take_steps(
        &self,
        plan: Outcome<Plan>,
        written: &mut Vec<Step>,
    ) -> Result<Outcome<Plan>, SyncError> {
        let Done(mut plan) = plan else { return Ok(Stale) };
        for step in std::mem::take(&mut plan.steps) {
            let Done(wrote) = self.clusters.write(&step).await? else { return Ok(Stale) };
            written.extend(wrote.then_some(step));
        }
        Ok(Done(plan))
    }

    async fn is_state_current(&self) -> Result<bool, SyncError> {
        if self.confirmed_at.lock().elapsed() > STATE_MAX_AGE {
            if self.clusters.state(self.always).await? != self.state {
                return Ok(false);
            }
            *self.confirmed_at.lock() = Instant::now();
        }
        Ok(true)
    }
}
