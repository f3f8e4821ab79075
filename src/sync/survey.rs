//! How a mirror stands against Rancher, whoever keeps it. It only reads.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::{
    clusters::Clusters,
    copy::{Owner, TokenCopy},
    error::SyncError,
    key::Key,
    plan::{Facts, Notes, Plan},
    record::{ExtToken, Record},
    skip::Skip,
    step::{Step, Verb},
    view::{Downstream, Table, View},
    writer::CONCURRENCY,
};
use crate::{k8s::Records, rancher::RancherToken};

/// The time in which a mirror that works closes a gap.
const GRACE: Duration = Duration::from_secs(2);

/// What a comparison found, as if ACE were on.
#[derive(Default)]
pub struct Survey {
    /// Tokens that are downstream as Rancher has them.
    pub current: usize,
    pub skipped: Vec<(Key, Skip)>,
    /// Users whose copy may not be written, and is not as Rancher has it.
    pub differing: Vec<Key>,
    /// The writes that a mirror should have made.
    pub overdue: Vec<Step>,
    /// Tokens that Rancher's mirror wrote, and that Rancher no longer has.
    pub revoked: Vec<Box<str>>,
    /// The other tokens that only Rancher's mirror looks after. With ACE off, nothing can revoke them.
    pub unadopted: Vec<Box<str>>,
    /// Whether there is evidence that lets `sync` remove those two kinds.
    pub is_proven: bool,
    /// Tokens that Rancher does not have, and that no mirror or `token create` has labelled.
    pub strays: Vec<Box<str>>,
}

impl Survey {
    pub async fn of_cluster(clusters: &Clusters) -> Result<Self, SyncError> {
        let view = View::list(clusters, true).await?;
        let keys = view.keys(true);
        Self::of(clusters, view, keys).await
    }

    /// Surveys one token and its user. Rancher's tokens are listed only if evidence has to be looked for.
    pub async fn of_token(clusters: &Clusters, name: &str) -> Result<Self, SyncError> {
        let mut view = View::list(clusters, false).await?;
        view.version = Table::list(clusters).await?;
        let tokens = only::<RancherToken>(clusters, name).await?;
        let ext_tokens = only::<ExtToken>(clusters, name).await?;
        let both = tokens.values().map(|token| &**token).chain(ext_tokens.values().map(|ext| &ext.0));
        let mut keys = BTreeSet::new();
        let mut users = Records::default();
        let mut attributes = Records::default();
        for user in both.filter_map(RancherToken::user) {
            users.extend(only(clusters, user).await?);
            attributes.extend(only(clusters, user).await?);
            keys.insert(Key::User(user.into()));
        }
        view.tokens = tokens.into();
        view.ext_tokens = ext_tokens.into();
        view.users = users.into();
        view.attributes = attributes.into();
        // Whether a user with no token here keeps their copy depends on tokens that were not read.
        keys.retain(|key| Facts::from_view(&view, key, true).fingerprint().is_some());
        keys.insert(Key::Token(name.into()));
        Self::of(clusters, view, keys).await
    }

    async fn of(clusters: &Clusters, mut view: View, keys: BTreeSet<Key>) -> Result<Self, SyncError> {
        if let Some(sign) = view.downstream.wrong_cluster(clusters) {
            return Err(Box::new(sign).into());
        }
        let mut survey = Self { is_proven: view.is_proven(), ..Self::default() };
        let mut suspects = Vec::new();
        for (key, plan) in plans(clusters, &view, keys).await {
            match plan {
                Ok(plan) if plan.steps.is_empty() && unknown_copy(&view, &key).is_none() => {
                    survey.add(&view, key, plan)
                }
                Ok(_) | Err(SyncError::Outdated) => suspects.push(key),
                Err(error) => return Err(error),
            }
        }
        if !suspects.is_empty() {
            sleep(GRACE).await;
            view.downstream =
                Downstream { evidence: view.downstream.evidence, ..Downstream::list(clusters).await? };
            for (key, plan) in plans(clusters, &view, suspects).await {
                survey.add(&view, key, plan?);
            }
        }
        Ok(survey)
    }

    fn add(&mut self, view: &View, key: Key, mut plan: Plan) {
        if let Key::Token(name) = &key {
            match (unknown_copy(view, &key), view.downstream.tokens.get(name)) {
                (Some(copy), _) if copy.meta.is_only_ranchers() => return self.revoked.push(name.clone()),
                (Some(_), _) => self.strays.push(name.clone()),
                (None, Some(copy)) if copy.meta.is_only_ranchers() => self.unadopted.push(name.clone()),
                (None, _) => {}
            }
        }
        if plan.lacks_attribute
            && !plan.steps.is_empty()
            && plan.steps.iter().all(|step| step.verb == Verb::Create)
        {
            plan = Plan { skip: Some(Skip::NoAttribute), ..Plan::default() };
        }
        self.current += usize::from(plan.mirrored.is_some() && plan.steps.is_empty());
        self.overdue.extend(plan.steps);

        self.differing.extend(plan.user_differs.then(|| key.clone()));
        self.skipped.extend(plan.skip.map(|skip| (key, skip)));
    }
}

/// The plan for each key, with only the steps that matter to users.
async fn plans(
    clusters: &Clusters,
    view: &View,
    keys: impl IntoIterator<Item = Key>,
) -> Vec<(Key, Result<Plan, SyncError>)> {
    let plans = stream::iter(keys).map(async |key| {
        let mut plan = Facts::from_view(view, &key, true).plan(clusters, &mut Notes::default()).await;
        if let Ok(plan) = &mut plan {
            plan.steps.retain(Step::matters_to_users);
        }
        (key, plan)
    });
    plans.buffered(CONCURRENCY).collect().await
}

/// The copy of a token that Rancher does not have, unless `sync` or `token create` has labelled it.
fn unknown_copy(view: &View, key: &Key) -> Option<Arc<TokenCopy>> {
    let Key::Token(name) = key else { return None };
    let copy = view.downstream.tokens.get(name).filter(|_| !view.has_in_rancher(name))?;
    (matches!(copy.meta.owner, Owner::Nobody | Owner::Other) && !copy.meta.is_terminating).then_some(copy)
}

async fn only<R: Record>(clusters: &Clusters, name: &str) -> Result<Records<R>, SyncError> {
    Ok(clusters.get(name).await?.into_iter().map(|record: Arc<R>| (name.into(), record)).collect())
}
