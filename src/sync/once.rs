//! `sync --once` and `--dry-run`: list both clusters, and make or show the writes that are due.

use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::{
    clusters::Clusters,
    error::SyncError,
    key::Key,
    plan::{Facts, Notes, Plan},
    reconcile::warn_of_difference,
    skip::Skip,
    step::Step,
    view::View,
    writer::{CONCURRENCY, Writer},
};
use crate::{
    k8s::InstallError,
    rancher::ace::{TOKENS, USER_ATTRIBUTES, crds},
};

/// How often a write is tried, for an object that others keep changing.
const ATTEMPTS: usize = 3;

pub enum Event {
    AceIsOff,
    /// Something may not be read, and this is what that costs.
    Forbidden(String),
    /// This many of Rancher's copies look revoked, and are left for want of evidence.
    Unproven(usize),
    /// The kind of a CRD that was missing.
    Crd(&'static str),
    Step(Step),
    /// A token is mirrored, and the proxy takes it.
    Active,
    /// A token is mirrored, and the proxy refuses it.
    Inactive,
    Skipped(Key, Skip),
    Failed(Key, SyncError),
}

pub struct Pass {
    pub clusters: Clusters,
    pub always: bool,
    pub dry_run: bool,
    pub allow_reserved: Vec<String>,
}

impl Pass {
    /// Makes the pass. A list that fails ends the pass before any token is touched. A write that fails does not.
    pub async fn run(&self, mut report: impl FnMut(Event)) -> Result<(), SyncError> {
        let switch =
            if self.always { Some(true) } else { self.clusters.switch().await?.map(|switch| switch.on) };
        let on = switch == Some(true);
        let writer = Writer::new(&self.clusters, on, self.always);
        if switch == Some(false) {
            report(Event::AceIsOff);
        }
        let view = View::list(&self.clusters, on).await?;
        for collection in view.forbidden() {
            report(Event::Forbidden(format!(
                "{collection}, so {}",
                collection.cost_if_forbidden().unwrap_or_default()
            )));
        }
        match view.unproven_leftovers(on) {
            0 => {}
            count => report(Event::Unproven(count)),
        }
        let wrong_cluster = view.downstream.wrong_cluster(&self.clusters);
        if on && wrong_cluster.is_none() {
            self.install_crds(&mut report).await?;
        }
        let keys = view.keys(on).into_iter().filter(|key| view.downstream.may_claim(key, &self.clusters));
        let outcomes = stream::iter(keys).map(|key| {
            let facts = Facts::from_view(&view, &key, on);
            self.settle(&writer, key, facts)
        });
        let mut outcomes = outcomes.buffered(CONCURRENCY);
        while let Some(events) = outcomes.next().await {
            for event in events {
                report(event);
            }
        }
        match (switch, wrong_cluster) {
            (None, _) => Err(SyncError::NoCluster(self.clusters.id.clone())),
            (_, Some(sign)) => Err(Box::new(sign).into()),
            _ => Ok(()),
        }
    }

    async fn install_crds(&self, report: &mut impl FnMut(Event)) -> Result<(), SyncError> {
        let downstream = &self.clusters.downstream;
        for resource in [TOKENS, USER_ATTRIBUTES] {
            let is_served = downstream.of(resource).is_served().await;
            if !is_served.map_err(|error| InstallError::List(resource.plural, error))? {
                if !self.dry_run {
                    crds::install_one(&downstream.of(resource)).await?;
                }
                report(Event::Crd(resource.kind));
            }
        }
        Ok(())
    }

    async fn settle(&self, writer: &Writer<'_>, key: Key, mut facts: Facts) -> Vec<Event> {
        let mut written = Vec::new();
        let outcome = self.carry_out(writer, &mut facts, &mut written).await;
        let mut events: Vec<_> = written.into_iter().map(Event::Step).collect();
        match outcome {
            Ok(Plan { steps, mirrored, skip, user_differs, .. }) => {
                if user_differs {
                    warn_of_difference(&key);
                }
                events.extend(steps.into_iter().map(Event::Step));
                if let Some(entry) = mirrored {
                    let works = entry.judge(&self.allow_reserved, Timestamp::now()).is_ok();
                    events.push(if works { Event::Active } else { Event::Inactive });
                }
                events.extend(skip.map(|skip| Event::Skipped(key, skip)));
            }
            Err(error) => events.push(Event::Failed(key, error)),
        }
        events
    }

    /// Takes the steps that are due, and returns the plan with those that are left: in a dry run, all.
    async fn carry_out(
        &self,
        writer: &Writer<'_>,
        facts: &mut Facts,
        written: &mut Vec<Step>,
    ) -> Result<Plan, SyncError> {
        let mut notes = Notes::default();
        let mut outcome = facts.plan(&self.clusters, &mut notes).await;
        if self.dry_run {
            return outcome;
        }
        for _ in 0..ATTEMPTS {
            outcome = writer.write(facts, outcome, &mut notes, written).await;
        }
        outcome
    }
}
