//! A single pass, for `sync --once` and `--dry-run`: list both clusters, and make or print the necessary
//! writes.

use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::{
    cluster_state::ClusterState,
    clusters::Clusters,
    error::{Outcome, SyncError},
    heartbeat,
    key::Key,
    options::MirrorOptions,
    plan::{Facts, Notes, Plan},
    reader::Reader,
    reconcile::warn_of_difference,
    skip::Skip,
    step::Step,
    view::{Sides, Table},
    writer::{CONCURRENCY, Writer},
};
use crate::{
    apiserver::client::{Definition, InstallError},
    resources::rancher::{
        ace::crds,
        directory::{ACCESS_NAME, Access, Person},
    },
};

/// How many times a write is attempted for an object that others keep changing.
const ATTEMPTS: usize = 3;

pub enum Event {
    AceIsOff,
    /// A message that is neither a write nor a failure.
    Remark(String),
    /// The number of Rancher's copies that look revoked, and that are kept because no shared token was found.
    Unproven(usize),
    /// The kind of a CRD that was missing.
    Crd(&'static str),
    Step(Step),
    /// A token is mirrored, and the proxy accepts it.
    Active,
    /// A token is mirrored, and the proxy refuses it.
    Inactive,
    Skipped(Key, Skip),
    Failed(Key, SyncError),
    /// A failure that concerns no single key.
    PassFailed(SyncError),
}

pub struct Pass {
    pub clusters: Clusters,
    pub options: MirrorOptions,
    pub dry_run: bool,
    /// Whether Rancher was listed well before the downstream cluster, so that it must be read again before
    /// each write.
    is_view_behind: bool,
}

impl Pass {
    pub fn new(clusters: Clusters, options: MirrorOptions, dry_run: bool) -> Self {
        Self { clusters, options, dry_run, is_view_behind: false }
    }

    /// Creates a pass over one cluster of a fleet, for which Rancher was listed only once.
    pub(super) fn in_fleet(clusters: Clusters, options: MirrorOptions, dry_run: bool) -> Self {
        Self { is_view_behind: true, ..Self::new(clusters, options, dry_run) }
    }

    /// Makes the pass. If the tokens or users cannot be listed, nothing is written. Any other failure is reported
    /// as an event, and the pass continues.
    pub async fn run(&self, report: &mut (impl FnMut(Event) + Send)) -> Result<(), SyncError> {
        let state = self.clusters.state(self.options.always).await?;
        if state == ClusterState::Off {
            report(Event::AceIsOff);
        }
        let sides =
            self.clusters.list_both(state == ClusterState::Served, self.options.omits_directory).await?;
        sides.rancher.write().errors.drain(..).map(Event::PassFailed).for_each(&mut *report);
        let settled = self.reconcile_all(&sides, state, report).await;
        if state == ClusterState::Gone {
            Err(SyncError::NoCluster(self.clusters.id.clone()))
        } else {
            settled
        }
    }

    /// Makes the writes that a cluster in this `state` needs, and creates or deletes the registration.
    pub(super) async fn reconcile_all(
        &self,
        sides: &Sides,
        state: ClusterState,
        report: &mut (impl FnMut(Event) + Send),
    ) -> Result<(), SyncError> {
        let on = state == ClusterState::Served;
        let registration = self.options.registration(&self.clusters.id);
        let other = registration.other_installation(&sides.view().downstream, state);
        if let Some(message) = other {
            report(Event::Remark(message));
            return self.register(false).await;
        }
        match sides.view().unproven_leftovers(on) {
            0 => {}
            count => report(Event::Unproven(count)),
        }
        let wrong_cluster = sides.view().downstream.wrong_cluster(&self.clusters);
        if on && wrong_cluster.is_none() {
            self.register(true).await?;
            self.install(crds::definitions(), report).await?;
            self.prepare_directory(sides, report).await;
        }
        let mut keys = sides.view().keys(on);
        keys.retain(|key| sides.view().downstream.may_claim(key, &self.clusters));
        let writer = Writer::new(&self.clusters, state, self.options.always);
        let outcomes = stream::iter(keys).map(|key| {
            let facts = Facts::from_view(&sides.view(), &key, on);
            self.reconcile_key(&writer, key, facts)
        });
        let unlisted = std::mem::take(&mut sides.downstream.write().errors);
        let unlisted = unlisted.into_iter().map(|error| Event::Failed(Key::Access, error));
        let mut events = stream::iter(unlisted).chain(outcomes.buffered(CONCURRENCY).flat_map(stream::iter));
        let mut failed = Vec::new();
        while let Some(event) = events.next().await {
            if let Event::Failed(key, _) = &event {
                failed.push(key.clone());
            }
            report(event);
        }
        // After a failure the registration stays, so that the cleanup is attempted again.
        if !on && failed.is_empty() {
            self.register(false).await?;
        }
        if let Some(sign) = wrong_cluster {
            return Err(Box::new(sign).into());
        }
        if !self.dry_run && !failed.iter().any(Key::is_of_directory) {
            self.renew_heartbeat(sides, on)
                .await
                .unwrap_or_else(|error| report(Event::Failed(Key::Access, error)));
        }
        Ok(())
    }

    async fn register(&self, is_served: bool) -> Result<(), SyncError> {
        let registration = self.options.registration(&self.clusters.id);
        let stored = self.clusters.get(&registration.name).await?;
        match registration.step(stored.as_deref(), is_served).filter(|_| !self.dry_run) {
            // A conflict means that another replica has just made the same write.
            Some(step) => self.clusters.write(&step).await.map(drop),
            None => Ok(()),
        }
    }

    async fn renew_heartbeat(&self, sides: &Sides, on: bool) -> Result<(), SyncError> {
        if heartbeat::renewal(&sides.view(), on).is_none() {
            return Ok(());
        }
        // The pass may have changed the object since the list.
        let copy = self.clusters.get(ACCESS_NAME).await?;
        sides.downstream.write().access.set(ACCESS_NAME, copy);
        let Some(step) = heartbeat::renewal(&sides.view(), on) else { return Ok(()) };
        self.clusters.write(&step).await.map(drop)
    }

    /// Installs the directory's CRDs if a directory is wanted. After a failure the pass continues without it.
    async fn prepare_directory(&self, sides: &Sides, report: &mut (impl FnMut(Event) + Send)) {
        if !sides.rancher.read().memberships.is_available() {
            return;
        }
        if let Err(error) = self.install([Person::definition(), Access::definition()], report).await {
            report(Event::Failed(Key::Access, error.into()));
            sides.downstream.write().people = Table::default();
        }
    }

    async fn install(
        &self,
        definitions: [Definition; 2],
        report: &mut (impl FnMut(Event) + Send),
    ) -> Result<(), InstallError> {
        for definition in definitions {
            let resource = definition.resource;
            let api = self.clusters.downstream.of(resource);
            if !api.is_served().await.map_err(|error| InstallError::List(resource.plural, error))? {
                if !self.dry_run {
                    definition.install(&api).await?;
                }
                report(Event::Crd(resource.kind));
            }
        }
        Ok(())
    }

    async fn reconcile_key(&self, writer: &Writer<'_>, key: Key, mut facts: Facts) -> Vec<Event> {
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
                    let works = entry.validate(&self.options.allow_reserved, Timestamp::now()).is_ok();
                    events.push(if works { Event::Active } else { Event::Inactive });
                }
                events.extend(skip.map(|skip| Event::Skipped(key, skip)));
            }
            Err(error) => events.push(Event::Failed(key, error)),
        }
        events
    }

    /// Takes the necessary steps, and returns the plan with the remaining steps. In a dry run, all steps remain.
    async fn carry_out(
        &self,
        writer: &Writer<'_>,
        facts: &mut Facts,
        written: &mut Vec<Step>,
    ) -> Result<Plan, SyncError> {
        let mut notes = Notes::default();
        let mut outcome = facts.plan(&self.clusters, &mut notes).await?;
        if !self.dry_run {
            let needs_writes = matches!(&outcome, Outcome::Done(plan) if !plan.steps.is_empty());
            if needs_writes && self.is_view_behind && writer.is_serving() {
                outcome = Outcome::Stale;
            }
            for _ in 0..ATTEMPTS {
                outcome = writer.write(facts, outcome, &mut notes, written).await?;
            }
        }
        let Outcome::Done(plan) = outcome else { return Err(SyncError::KeptChanging) };
        Ok(plan)
    }
}
