//! `sync --once` and `--dry-run`: list both clusters, and make or show the writes that are due.

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tracing::warn;

use super::{
    clusters::Clusters,
    error::SyncError,
    key::Key,
    mark,
    options::MirrorOptions,
    plan::{Facts, Notes, Plan},
    reader::Reader,
    reconcile::warn_of_difference,
    skip::Skip,
    step::Step,
    view::{Memberships, RancherView, Sides},
    writer::{CONCURRENCY, Writer},
};
use crate::{
    k8s::{Definition, InstallError},
    rancher::{
        Switch,
        ace::crds,
        directory::{ACCESS_NAME, Access, Person},
    },
};

/// How often a write is tried, for an object that others keep changing.
const ATTEMPTS: usize = 3;

pub enum Event {
    AceIsOff,
    /// Something about one cluster of a fleet that is neither a write nor a failure.
    Remark(String),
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
    /// The pass over one cluster of a fleet could not be made.
    ClusterFailed(SyncError),
}

pub struct Pass {
    pub clusters: Clusters,
    pub options: MirrorOptions,
    pub dry_run: bool,
    /// Rancher was listed some time before the downstream cluster, and so is read again before each write.
    is_view_behind: bool,
}

impl Pass {
    pub fn new(clusters: Clusters, options: MirrorOptions, dry_run: bool) -> Self {
        Self { clusters, options, dry_run, is_view_behind: false }
    }

    /// A pass over one cluster of many, for which Rancher was listed once.
    pub(super) fn in_fleet(clusters: Clusters, options: MirrorOptions, dry_run: bool) -> Self {
        Self { is_view_behind: true, ..Self::new(clusters, options, dry_run) }
    }

    /// Makes the pass. A list that fails ends the pass before any token is touched. A write that fails does not.
    pub async fn run(&self, report: &mut (impl FnMut(Event) + Send)) -> Result<(), SyncError> {
        let switch = if self.options.always {
            Some(true)
        } else {
            self.clusters.switch().await?.map(Switch::wants_mirror)
        };
        let on = switch == Some(true);
        if switch == Some(false) {
            report(Event::AceIsOff);
        }
        let sides = self.clusters.list_both(on).await?;
        sides.rancher.write().omits_directory = self.options.omits_directory;
        if on && !self.options.omits_directory {
            let memberships = Memberships::list(&self.clusters).await?;
            sides.rancher.write().memberships = memberships;
        }
        report_withheld(&sides.rancher.read(), report);
        let settled = self.settle_all(&sides, on, None, report).await;
        if switch.is_none() { Err(SyncError::NoCluster(self.clusters.id.clone())) } else { settled }
    }

    /// Makes the writes that are due between `sides`, but none to what is `spared`.
    pub(super) async fn settle_all(
        &self,
        sides: &Sides,
        on: bool,
        spared: Option<&Key>,
        report: &mut (impl FnMut(Event) + Send),
    ) -> Result<(), SyncError> {
        match sides.view().unproven_leftovers(on) {
            0 => {}
            count => report(Event::Unproven(count)),
        }
        let wrong_cluster = sides.view().downstream.wrong_cluster(&self.clusters);
        if on && wrong_cluster.is_none() {
            self.install(crds::definitions(), report).await?;
            self.prepare_directory(sides, report).await;
        }
        let mut keys = sides.view().keys(on);
        keys.retain(|key| Some(key) != spared && sides.view().downstream.may_claim(key, &self.clusters));
        let writer = Writer::new(&self.clusters, on, self.options.always);
        let outcomes = stream::iter(keys).map(|key| {
            let facts = Facts::from_view(&sides.view(), &key, on);
            self.settle(&writer, key, facts)
        });
        let mut outcomes = outcomes.buffered(CONCURRENCY);
        let mut is_directory_whole = true;
        while let Some(events) = outcomes.next().await {
            for event in events {
                is_directory_whole &= !matches!(&event, Event::Failed(key, _) if key.is_of_directory());
                report(event);
            }
        }
        if is_directory_whole
            && wrong_cluster.is_none()
            && !self.dry_run
            && let Err(error) = self.renew_mark(sides, on).await
        {
            report(Event::Failed(Key::Access, error));
        }
        wrong_cluster.map_or(Ok(()), |sign| Err(Box::new(sign).into()))
    }

    async fn renew_mark(&self, sides: &Sides, on: bool) -> Result<(), SyncError> {
        if mark::renewal(&sides.view(), on).is_none() {
            return Ok(());
        }
        // The pass may have changed the object since it was listed.
        let copy = self.clusters.get(ACCESS_NAME).await?;
        sides.downstream.write().access.set(ACCESS_NAME, copy);
        let Some(step) = mark::renewal(&sides.view(), on) else { return Ok(()) };
        self.clusters.write(&step).await.map(drop)
    }

    /// Installs the directory's CRDs, if there is anything to put in it. Where it cannot be had, the pass goes on without.
    async fn prepare_directory(&self, sides: &Sides, report: &mut (impl FnMut(Event) + Send)) {
        if !sides.rancher.read().memberships.is_available() {
            return;
        }
        if let Err(error) = self.install([Person::definition(), Access::definition()], report).await {
            warn!(%error, "the directory for sign-in is not mirrored; upgrade the chart to grant the rights for it");
            sides.downstream.write().people.is_withheld = true;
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
                    let works = entry.judge(&self.options.allow_reserved, Timestamp::now()).is_ok();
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
        if self.is_view_behind && writer.on && outcome.as_ref().is_ok_and(|plan| !plan.steps.is_empty()) {
            outcome = Err(SyncError::Outdated);
        }
        for _ in 0..ATTEMPTS {
            outcome = writer.write(facts, outcome, &mut notes, written).await;
        }
        outcome
    }
}

/// Says what may not be read in Rancher. What only the directory lacks goes to the log, so that the output stays as it is.
pub(super) fn report_withheld(rancher: &RancherView, report: &mut impl FnMut(Event)) {
    for of in rancher.withheld_settings() {
        report(Event::Forbidden(format!("{of}, so {}", of.cost_if_withheld().unwrap_or_default())));
    }
    for of in rancher.memberships.withheld() {
        warn!("{of} are absent or may not be read, so {}", of.cost_if_withheld().unwrap_or_default());
    }
}
