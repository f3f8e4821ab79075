//! Cleaning up a cluster that an installation no longer serves.

use futures_util::{StreamExt, stream};

use super::installation::Installation;
use crate::sync::{
    cluster_match::SharedTokenSearch,
    cluster_state::ClusterState,
    clusters::Clusters,
    collection::Collection::{Secrets, TokenCopies, UserCopies},
    copy::{SecretCopy, TokenCopy},
    error::{Outcome, SyncError},
    once::{Event, Pass},
    probe::remove_probe_tokens,
    reader::Reader,
    record::ANYWHERE,
    step::Step,
    view::{Sides, View},
    writer::CONCURRENCY,
};

/// One attempt to clean up a cluster that is off, unselected or gone.
pub struct Cleanup<'a> {
    pub installation: &'a Installation,
    pub clusters: &'a Clusters,
    pub state: ClusterState,
    pub dry_run: bool,
}

impl Cleanup<'_> {
    /// Returns whether this installation is registered in the cluster, and so has served it.
    pub async fn is_registered(&self) -> Result<bool, SyncError> {
        let registration = self.installation.options.registration(&self.clusters.id);
        Ok(self.clusters.get::<SecretCopy>(&registration.name).await?.is_some())
    }

    /// Removes the mirrored objects, unless another installation still serves the cluster.
    ///
    /// A cluster with ACE off is cleaned up even if this installation has not served it, because no revocation
    /// would reach its tokens.
    pub async fn run(
        &self,
        is_ours: bool,
        report: &mut (impl FnMut(Event) + Send),
    ) -> Result<Outcome, SyncError> {
        if !is_ours && self.state != ClusterState::Off {
            return Ok(Outcome::Done(()));
        }
        let options = &self.installation.options;
        let mut sides = self.list().await?;
        // Another replica may have acted on a change that this replica has not seen yet.
        if self.clusters.state(options.always).await? != self.state {
            return Ok(Outcome::Stale);
        }
        if !self.dry_run && sides.view().downstream.tokens.iter().any(|(_, copy)| copy.token.is_probe()) {
            let removed = remove_probe_tokens(&self.clusters.downstream, Some(&options.installation)).await;
            removed.map_err(|error| SyncError::Write("delete the probe's tokens".into(), error))?;
        }
        let registration = options.registration(&self.clusters.id);
        let is_alone = registration.other_installation(&sides.view().downstream, self.state).is_none();
        if self.state == ClusterState::Unselected && is_alone {
            let Outcome::Done(disowned) = self.disown_ranchers(sides, report).await? else {
                return Ok(Outcome::Stale);
            };
            sides = disowned;
        }
        let mut failure = None;
        let mut note_failure = |event: Event| {
            if let Event::Failed(key, error) = &event {
                failure = Some(SyncError::Incomplete(key.to_string(), error.to_string()));
            }
            // In a cluster that leaves the selector, Rancher's copies are kept on purpose.
            if self.state != ClusterState::Unselected || !matches!(event, Event::Unproven(_)) {
                report(event);
            }
        };
        let pass = Pass::in_fleet(self.clusters.clone(), options.clone(), self.dry_run);
        match pass.reconcile_all(&sides, self.state, &mut note_failure).await {
            // In a wrong cluster, the pass has left the other id's objects alone.
            Ok(()) | Err(SyncError::WrongCluster(_)) => failure.map_or(Ok(Outcome::Done(())), Err),
            Err(error) => Err(error),
        }
    }

    /// Removes `sync`'s labels from the objects that would exist without `sync`. Returns both sides as they then
    /// are, without a shared token, so that nothing that Rancher's mirror manages is deleted.
    async fn disown_ranchers(
        &self,
        mut sides: Sides,
        report: &mut (impl FnMut(Event) + Send),
    ) -> Result<Outcome<Sides>, SyncError> {
        let steps = disowning_steps(&sides.view());
        if self.dry_run {
            for step in steps {
                sides.downstream.write().forget(&step);
                report(Event::Step(step));
            }
        } else {
            let writes = stream::iter(steps).map(|step| async { (self.clusters.write(&step).await, step) });
            let mut writes = writes.buffered(CONCURRENCY);
            while let Some((outcome, step)) = writes.next().await {
                let Outcome::Done(_) = outcome? else { return Ok(Outcome::Stale) };
                report(Event::Step(step));
            }
            sides = self.list().await?;
        }
        sides.downstream.write().shared_token = SharedTokenSearch::without_match().into();
        Ok(Outcome::Done(sides))
    }

    async fn list(&self) -> Result<Sides, SyncError> {
        self.clusters.list_beside(&self.installation.rancher.view).await
    }
}

/// Returns the steps that hand tokens, with their Secrets and users, back to Rancher's mirror.
fn disowning_steps(view: &View) -> Vec<Step> {
    let is_on = view.rancher.clusters.get(view.id.as_str()).is_some_and(|switch| switch.on);
    // If `sync` wrote a token first, Rancher's mirror has taken over that copy and would not write another.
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
