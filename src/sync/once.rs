//! `sync --once` and `--dry-run`: list both clusters, and make or show the writes that are due.

use futures_util::{StreamExt, stream};

use super::{
    clusters::{Clusters, SyncError},
    controller::CONCURRENCY,
    feed::Feeds,
    plan::{Facts, Key, Notes, Plan},
    reconcile::{Writer, warn_of_difference},
    skip::Skip,
    step::Step,
};
use crate::{
    k8s::{TOKENS, USER_ATTRIBUTES},
    rancher::ace::crds,
};

/// For an object that others keep changing.
const ATTEMPTS: usize = 3;

pub enum Event {
    AceIsOff,
    /// The kind of a CRD that was missing.
    Crd(&'static str),
    Step(Step),
    Mirrored,
    Skipped(Key, Skip),
    Failed(Key, SyncError),
}

pub struct Pass {
    pub clusters: Clusters,
    pub always: bool,
    pub dry_run: bool,
}

impl Pass {
    /// A list that fails ends the pass before any token is touched. A write that fails does not.
    pub async fn run(&self, mut report: impl FnMut(Event)) -> Result<(), SyncError> {
        let switch =
            if self.always { Some(true) } else { self.clusters.switch().await?.map(|switch| switch.on) };
        let on = switch == Some(true);
        let writer = Writer::new(&self.clusters, on, self.always);
        if switch == Some(false) {
            report(Event::AceIsOff);
        }
        let feeds = Feeds::new(self.clusters.clone());
        // In this order, a token that someone mirrors meanwhile is never mistaken for a revoked one.
        feeds.list_downstream().await?;
        if on {
            feeds.list_management().await?;
            self.install_crds(&mut report).await?;
        }
        let keys = feeds.view().keys(on);
        let outcomes = stream::iter(keys).map(|key| {
            let facts = Facts::from_view(&feeds.view(), &key, on);
            self.settle(&writer, key, facts)
        });
        let mut outcomes = outcomes.buffered(CONCURRENCY.into());
        while let Some(events) = outcomes.next().await {
            events.into_iter().for_each(&mut report);
        }
        switch.map(drop).ok_or_else(|| SyncError::NoCluster(self.clusters.id.clone()))
    }

    async fn install_crds(&self, report: &mut impl FnMut(Event)) -> Result<(), SyncError> {
        let Clusters { downstream, namespace, .. } = &self.clusters;
        for resource in [TOKENS, USER_ATTRIBUTES] {
            if !crds::is_served(downstream, namespace, resource).await? {
                if !self.dry_run {
                    crds::install_one(downstream, namespace, resource).await?;
                }
                report(Event::Crd(resource.kind));
            }
        }
        Ok(())
    }

    async fn settle(&self, writer: &Writer<'_>, key: Key, mut facts: Facts) -> Vec<Event> {
        let (mut notes, mut written) = (Notes::default(), Vec::new());
        let mut outcome = facts.plan(&self.clusters, &mut notes).await;
        for _ in 0..if self.dry_run { 0 } else { ATTEMPTS } {
            outcome = writer.write(&mut facts, outcome, &mut notes, &mut written).await;
        }
        let mut events: Vec<_> = written.into_iter().map(Event::Step).collect();
        match outcome {
            Ok(Plan { steps, is_mirrored, skip, user_differs }) => {
                if user_differs {
                    warn_of_difference(&key);
                }
                events.extend(steps.into_iter().map(Event::Step));
                events.extend(is_mirrored.then_some(Event::Mirrored));
                events.extend(skip.map(|skip| Event::Skipped(key, skip)));
            }
            Err(error) => events.push(Event::Failed(key, error)),
        }
        events
    }
}
