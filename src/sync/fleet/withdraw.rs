//! Ceasing to serve a cluster.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::{installation::Installation, position::Position, registration::Registration};
use crate::{
    rancher::{ace::DEBOUNCE_NAME, directory::ACCESS_NAME},
    sync::{
        clusters::Clusters,
        collection::Collection::{Secrets, TokenCopies, UserCopies},
        copy::{Owner, TokenCopy},
        error::SyncError,
        evidence::Evidence,
        once::{Event, Pass},
        options::MirrorOptions,
        record::ANYWHERE,
        step::Step,
        view::{Sides, View},
        writer::CONCURRENCY,
    },
};

/// How long another `sync` has to take up the offer of a cluster.
const OFFER_LASTS: Duration = Duration::from_secs(2);
const SERVED_BY_ANOTHER: &str = "another sync looks after this cluster, so its tokens are left to that";

pub struct Withdrawal<'a> {
    pub installation: &'a Installation,
    pub clusters: &'a Clusters,
    pub position: Position,
    pub dry_run: bool,
}

impl Withdrawal<'_> {
    /// Whether the cluster says that this installation has served it.
    pub async fn is_registered(&self) -> Result<bool, SyncError> {
        self.registration().exists().await
    }

    /// Removes what is this installation's to remove. `is_ours` says that it has served the cluster.
    pub async fn run(&self, is_ours: bool, report: &mut (impl FnMut(Event) + Send)) -> Result<(), SyncError> {
        if !is_ours && !self.has_ranchers_leftovers(report).await? {
            return Ok(());
        }
        let registration = self.registration();
        if !self.dry_run {
            self.installation.confirm(&self.clusters.id, self.position).await?;
            registration.offer().await?;
            sleep(OFFER_LASTS).await;
        }
        let sides = self.list().await?;
        if !self.dry_run && registration.stands_in(&sides.view().downstream) {
            return Err(SyncError::Outdated);
        }
        let was_taken = !self.dry_run && !registration.is_in(&sides.view().downstream);
        // A switch that is off is off for every fleet, so a rival matters only for a cluster that leaves the selector.
        let has_rival =
            self.position == Position::Unselected && registration.has_rival_in(&sides.view().downstream);
        if was_taken || has_rival {
            report(Event::Remark(SERVED_BY_ANOTHER.into()));
        } else {
            self.remove(sides, report).await?;
        }
        if self.dry_run { Ok(()) } else { registration.delete().await }
    }

    /// Whether Rancher's mirror has left tokens that nobody can revoke, and that may be removed.
    async fn has_ranchers_leftovers(
        &self,
        report: &mut (impl FnMut(Event) + Send),
    ) -> Result<bool, SyncError> {
        if self.position != Position::Off {
            return Ok(false);
        }
        let sides = self.list().await?;
        let view = sides.view();
        let downstream = &view.downstream;
        if downstream.tokens.iter().any(|(_, copy)| copy.meta.owner == Owner::Sync)
            || downstream.settings.is_ours(DEBOUNCE_NAME)
            || downstream.access.is_ours(ACCESS_NAME)
        {
            report(Event::Remark(
                "ACE is off, but another sync has mirrored here, so its tokens are left to that".into(),
            ));
            return Ok(false);
        }
        match view.unproven_leftovers(false) {
            0 => {}
            count => report(Event::Unproven(count)),
        }
        Ok(view.is_proven() && downstream.wrong_cluster(self.clusters).is_none())
    }

    async fn remove(
        &self,
        mut sides: Sides,
        report: &mut (impl FnMut(Event) + Send),
    ) -> Result<(), SyncError> {
        if self.position == Position::Unselected {
            sides = self.disown_ranchers(sides, report).await?;
        }
        let mut failure = None;
        let mut note_failure = |event: Event| {
            if let Event::Failed(key, error) = &event {
                failure = Some(SyncError::Incomplete(key.to_string(), error.to_string()));
            }
            // Rancher's copies are not left for want of evidence then, but on purpose.
            if self.position != Position::Unselected || !matches!(event, Event::Unproven(_)) {
                report(event);
            }
        };
        // The position has been confirmed, and is not one that the switch alone would show.
        let options = MirrorOptions { always: true, ..self.installation.options.clone() };
        let pass = Pass::in_fleet(self.clusters.clone(), options, self.dry_run);
        match pass.settle_all(&sides, false, Some(&self.registration().key()), &mut note_failure).await {
            // What is another id's was not touched.
            Ok(()) | Err(SyncError::WrongCluster(_)) => failure.map_or(Ok(()), Err),
            Err(error) => Err(error),
        }
    }

    /// Takes our labels off what would be there without `sync`. Gives both sides as they then are, with no evidence by which
    /// anything of Rancher's could be deleted.
    async fn disown_ranchers(
        &self,
        sides: Sides,
        report: &mut (impl FnMut(Event) + Send),
    ) -> Result<Sides, SyncError> {
        let steps = disowning_steps(&sides.view());
        if self.dry_run {
            for step in steps {
                sides.downstream.write().forget(&step);
                report(Event::Step(step));
            }
            sides.downstream.write().evidence = Evidence::withheld().into();
            return Ok(sides);
        }
        let writes = stream::iter(steps).map(|step| async { self.clusters.write(&step).await.map(|_| step) });
        let mut writes = writes.buffered(CONCURRENCY);
        while let Some(step) = writes.next().await {
            report(Event::Step(step?));
        }
        let sides = self.list().await?;
        sides.downstream.write().evidence = Evidence::withheld().into();
        Ok(sides)
    }

    async fn list(&self) -> Result<Sides, SyncError> {
        self.clusters.list_beside(&self.installation.rancher.view).await
    }

    fn registration(&self) -> Registration<'_> {
        Registration::new(self.clusters, &self.installation.name)
    }
}

/// The steps that leave Rancher's mirror its tokens, with their Secrets and their users.
fn disowning_steps(view: &View) -> Vec<Step> {
    let is_on = view.rancher.clusters.get(view.id.as_str()).is_some_and(|switch| switch.on);
    // If `sync` was first to write a token, Rancher's mirror has taken that copy for its own, and would not write another.
    let is_ranchers = |name: &str, copy: &TokenCopy| {
        let is_held = is_on && view.token(name).is_some_and(|token| token.is_held_by_mirror);
        is_held || copy.meta.is_from_rancher && view.has_in_rancher(name)
    };
    let downstream = &view.downstream;
    let mut steps = Vec::new();
    for (name, copy) in downstream.users.iter() {
        let mut tokens = downstream.tokens.names_under((ANYWHERE, name));
        if tokens.any(|token| downstream.tokens.get(token).is_some_and(|copy| is_ranchers(token, &copy))) {
            steps.extend(Step::disown(UserCopies, name, &copy.meta));
        }
    }
    for (name, copy) in downstream.tokens.iter().filter(|(name, copy)| is_ranchers(name, copy)) {
        steps.extend(
            downstream.secrets.get(name).and_then(|secret| Step::disown(Secrets, name, &secret.meta)),
        );
        steps.extend(Step::disown(TokenCopies, name, &copy.meta));
    }
    steps
}
