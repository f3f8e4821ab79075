//! How a mirror stands against Rancher, whoever keeps it. It only reads.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    clusters::{Clusters, SyncError},
    collection::Record,
    controller::CONCURRENCY,
    copy::Owner,
    feed::Feeds,
    plan::{Facts, Key, Notes, Plan},
    skip::Skip,
    source::{ExtToken, Token},
    step::Step,
};
use crate::k8s::Records;

/// A mirror that works closes a gap in this time.
const GRACE: Duration = Duration::from_secs(2);

/// As if ACE were on.
#[derive(Default)]
pub struct Survey {
    /// Tokens that are downstream as Rancher has them.
    pub current: usize,
    pub skipped: Vec<(Key, Skip)>,
    /// Users whose copy may not be written, and is not as Rancher has it.
    pub differing: Vec<Key>,
    /// The writes that a mirror should have made.
    pub overdue: Vec<Step>,
    /// Tokens downstream that Rancher does not have, and that neither `token create` made nor `sync` would remove.
    pub strays: Vec<Box<str>>,
}

impl Survey {
    pub async fn of_cluster(clusters: &Clusters) -> Result<Self, SyncError> {
        let feeds = Feeds::new(clusters.clone());
        feeds.list_downstream().await?;
        feeds.list_management().await?;
        let keys = feeds.view().keys(true);
        Self::of(&feeds, keys).await
    }

    /// Of one token and its user, without listing Rancher's tokens.
    pub async fn of_token(clusters: &Clusters, name: &str) -> Result<Self, SyncError> {
        let feeds = Feeds::new(clusters.clone());
        feeds.list_downstream().await?;
        let (tokens, ext_tokens) =
            (only::<Token>(clusters, name).await?, only::<ExtToken>(clusters, name).await?);
        let owners = tokens.values().map(|token| &**token).chain(ext_tokens.values().map(|ext| &ext.0));
        let mut keys = BTreeSet::from([Key::Token(name.into())]);
        let (mut users, mut attributes) = (Records::default(), Records::default());
        for user in owners.filter_map(Token::user) {
            users.extend(only(clusters, user).await?);
            attributes.extend(only(clusters, user).await?);
            keys.insert(Key::User(user.into()));
        }
        {
            let mut view = feeds.view();
            view.tokens.replace(tokens);
            view.ext_tokens.replace(ext_tokens);
            view.users.replace(users);
            view.attributes.replace(attributes);
            // Whether a user with no token here keeps their copy depends on tokens that were not read.
            keys.retain(|key| {
                matches!(key, Key::Token(_)) || Facts::from_view(&view, key, true).fingerprint().is_some()
            });
        }
        Self::of(&feeds, keys).await
    }

    async fn of(feeds: &Arc<Feeds>, keys: BTreeSet<Key>) -> Result<Self, SyncError> {
        let mut survey = Self::default();
        let suspects = survey.tally(feeds, keys, false).await?;
        if !suspects.is_empty() {
            tokio::time::sleep(GRACE).await;
            feeds.list_downstream().await?;
            survey.tally(feeds, suspects, true).await?;
        }
        Ok(survey)
    }

    /// Counts the keys that are in order and returns the others, unless this is their `last_chance`.
    async fn tally(
        &mut self,
        feeds: &Feeds,
        keys: BTreeSet<Key>,
        last_chance: bool,
    ) -> Result<BTreeSet<Key>, SyncError> {
        let plans = stream::iter(keys).map(|key| async move {
            let facts = Facts::from_view(&feeds.view(), &key, true);
            match facts.plan(&feeds.clusters, &mut Notes::default()).await {
                Err(SyncError::Outdated) => Ok((key, Plan::default())),
                plan => plan.map(|plan| (key, plan)),
            }
        });
        let mut plans = plans.buffered(CONCURRENCY.into());
        let mut suspects = BTreeSet::new();
        while let Some((key, mut plan)) = plans.try_next().await? {
            plan.steps.retain(Step::matters_to_users);
            let stray = stray(feeds, &key);
            if !last_chance && (!plan.steps.is_empty() || stray.is_some()) {
                suspects.insert(key);
                continue;
            }
            self.current += usize::from(plan.is_mirrored && plan.steps.is_empty());
            self.overdue.extend(plan.steps);
            self.strays.extend(stray);
            self.differing.extend(plan.user_differs.then(|| key.clone()));
            self.skipped.extend(plan.skip.map(|skip| (key, skip)));
        }
        Ok(suspects)
    }
}

fn stray(feeds: &Feeds, key: &Key) -> Option<Box<str>> {
    let (Key::Token(name), view) = (key, feeds.view()) else { return None };
    let is_unclaimed = matches!(view.downstream.tokens.get(name)?.meta.owner, Owner::Nobody | Owner::Other);
    (is_unclaimed && view.tokens.get(name).is_none() && view.ext_tokens.get(name).is_none())
        .then(|| name.clone())
}

async fn only<R: Record>(clusters: &Clusters, name: &str) -> Result<Records<R>, SyncError> {
    Ok(clusters.get(name).await?.into_iter().map(|record: Arc<R>| (name.into(), record)).collect())
}
