//! How a mirror stands against Rancher, whoever keeps it. It only reads.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    clusters::Clusters,
    copy::{Owner, TokenCopy},
    error::SyncError,
    key::Key,
    plan::{Facts, Notes, Plan},
    reader::Reader,
    record::{ExtToken, Record},
    skip::Skip,
    step::{Step, Verb},
    view::{Downstream, Memberships, RancherView, Sides, Table, View},
    writer::CONCURRENCY,
};
use crate::{k8s::Records, rancher::RancherToken};

/// The time in which a mirror that works closes a gap.
const GRACE: Duration = Duration::from_secs(2);
/// The most suspects that are read again from Rancher. More than that are no mere matter of timing.
const MAX_REREAD: usize = 50;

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
    /// How long the oldest of them has been due, at the least.
    pub lag: Duration,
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
        Self::of_all(clusters, clusters.list_both(true).await?).await
    }

    pub(super) async fn of_all(clusters: &Clusters, sides: Sides) -> Result<Self, SyncError> {
        let keys = sides.view().token_keys(true);
        Self::of(clusters, sides, keys).await
    }

    /// Surveys one token and its user. Rancher's tokens are listed only if evidence has to be looked for.
    pub async fn of_token(clusters: &Clusters, name: &str) -> Result<Self, SyncError> {
        let sides = clusters.list_both(false).await?;
        let (version, providers) = tokio::try_join!(Table::list(clusters), Table::list(clusters))?;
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
        *sides.rancher.write() = RancherView {
            tokens: tokens.into(),
            ext_tokens: ext_tokens.into(),
            users: users.into(),
            attributes: attributes.into(),
            version,
            memberships: Memberships { providers, ..Memberships::default() },
            ..RancherView::default()
        };
        // Whether a user with no token here keeps their copy depends on tokens that were not read.
        keys.retain(|key| Facts::from_view(&sides.view(), key, true).fingerprint().is_some());
        keys.insert(Key::Token(name.into()));
        Self::of(clusters, sides, keys).await
    }

    async fn of(clusters: &Clusters, sides: Sides, keys: BTreeSet<Key>) -> Result<Self, SyncError> {
        if let Some(sign) = sides.view().downstream.wrong_cluster(clusters) {
            return Err(Box::new(sign).into());
        }
        let mut survey = Self { is_proven: sides.view().is_proven(), ..Self::default() };
        let mut suspects = Vec::new();
        for (key, plan) in plans(clusters, &sides, keys).await {
            let view = sides.view();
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
            let evidence = sides.view().downstream.evidence.clone();
            let downstream = Downstream { evidence, ..Downstream::list(clusters).await? };
            *sides.downstream.write() = downstream;
            reread_few(clusters, &sides, &suspects).await?;
            for (key, plan) in plans(clusters, &sides, suspects).await {
                survey.add(&sides.view(), key, plan?);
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
        if !plan.steps.is_empty() {
            self.lag = self.lag.max(known_lag(view, &key));
        }
        self.overdue.extend(plan.steps);

        self.differing.extend(plan.user_differs.then(|| key.clone()));
        self.skipped.extend(plan.skip.map(|skip| (key, skip)));
    }
}

/// Reads the `suspects` again from Rancher, whose list may be older than the changes that the mirror has passed on.
async fn reread_few(clusters: &Clusters, sides: &Sides, suspects: &[Key]) -> Result<(), SyncError> {
    if suspects.len() > MAX_REREAD {
        return Ok(());
    }
    for key in suspects {
        match key {
            Key::Token(name) => {
                let (token, ext_token) =
                    tokio::try_join!(clusters.management.get(name), clusters.management.get(name))?;
                let mut rancher = sides.rancher.write();
                rancher.tokens.set(name, token);
                rancher.ext_tokens.set(name, ext_token);
            }
            Key::User(name) => {
                let (user, attribute) = tokio::try_join!(clusters.get(name), clusters.get(name))?;
                let mut rancher = sides.rancher.write();
                rancher.users.set(name, user);
                rancher.attributes.set(name, attribute);
            }
            _ => {}
        }
    }
    Ok(())
}

/// How long a write has been due. Only for a token that never arrived does Rancher keep the time.
fn known_lag(view: &View, key: &Key) -> Duration {
    let Key::Token(name) = key else { return GRACE };
    let created =
        view.token(name).and_then(|token| token.created).or_else(|| view.ext_token(name)?.0.created);
    let missing_since = created.filter(|_| view.downstream.tokens.get(name).is_none());
    missing_since
        .and_then(|since| Timestamp::now().duration_since(since).try_into().ok())
        .unwrap_or(GRACE)
        .max(GRACE)
}

/// The plan for each key, with only the steps that matter to users.
async fn plans(
    clusters: &Clusters,
    sides: &Sides,
    keys: impl IntoIterator<Item = Key>,
) -> Vec<(Key, Result<Plan, SyncError>)> {
    let plans = stream::iter(keys).map(async |key| {
        let facts = Facts::from_view(&sides.view(), &key, true);
        let mut plan = facts.plan(clusters, &mut Notes::default()).await;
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
