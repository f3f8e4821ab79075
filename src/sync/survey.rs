//! Comparing a downstream cluster with Rancher for `doctor`, whichever mirror maintains it. Nothing is
//! written.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    clusters::Clusters,
    copy::{Manager, TokenCopy},
    error::{Outcome, SyncError},
    key::Key,
    plan::{Facts, Notes, PersonFacts, Plan},
    reader::Reader,
    record::{ANYWHERE, ExtToken, Record},
    skip::Skip,
    step::{Step, Verb},
    view::{Downstream, Memberships, RancherView, Sides, Table, View},
    writer::CONCURRENCY,
};
use crate::{
    apiserver::client::Records,
    resources::rancher::{
        RancherToken,
        directory::{Access, Person},
    },
};

/// The time within which a working mirror applies a change.
const GRACE: Duration = Duration::from_secs(2);
/// The maximum number of differing keys that are read again from Rancher. A larger number is not a matter of
/// timing.
const MAX_REREAD: usize = 50;

/// The result of a comparison, which assumes that ACE is on.
#[derive(Default)]
pub struct Survey {
    /// The number of tokens that match Rancher.
    pub current: usize,
    pub skipped: Vec<(Key, Skip)>,
    /// The users whose copies may not be written and differ from Rancher.
    pub differing: Vec<Key>,
    /// The writes that a mirror should have made.
    pub overdue: Vec<Step>,
    /// A lower bound on how long the oldest of those writes has been due.
    pub lag: Duration,
    /// Tokens that Rancher's mirror wrote, and that Rancher no longer has.
    pub revoked: Vec<Box<str>>,
    /// The other tokens that only Rancher's mirror manages. With ACE off, nothing can revoke them.
    pub unadopted: Vec<Box<str>>,
    /// Whether a shared token was found, which allows `sync` to remove the revoked and unadopted tokens.
    pub is_proven: bool,
    /// Tokens that Rancher does not have, and that no mirror or `token create` has labelled.
    pub strays: Vec<Box<str>>,
}

impl Survey {
    pub async fn of_cluster(clusters: &Clusters) -> Result<Self, SyncError> {
        Self::of_all(clusters, clusters.list_both(true, true).await?).await
    }

    pub(super) async fn of_all(clusters: &Clusters, sides: Sides) -> Result<Self, SyncError> {
        let keys = sides.view().token_keys(true);
        Self::of(clusters, sides, keys).await
    }

    /// Surveys one token and its user. Rancher's tokens are listed only if a shared token has to be found.
    pub async fn of_token(clusters: &Clusters, name: &str) -> Result<Self, SyncError> {
        let sides = clusters.list_both(false, true).await?;
        let mut errors = Vec::new();
        let version = Table::list_optional(clusters, &mut errors).await;
        let providers = Table::list_optional(clusters, &mut errors).await;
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
            errors,
            memberships: Memberships { providers, ..Memberships::default() },
            ..RancherView::default()
        };
        // Whether a user without this token keeps their copy depends on tokens that were not read.
        keys.retain(|key| Facts::from_view(&sides.view(), key, true).fingerprint().is_some());
        keys.insert(Key::Token(name.into()));
        Self::of(clusters, sides, keys).await
    }

    async fn of(clusters: &Clusters, sides: Sides, keys: BTreeSet<Key>) -> Result<Self, SyncError> {
        if let Some(error) = sides.rancher.write().errors.pop() {
            return Err(error);
        }
        if let Some(sign) = sides.view().downstream.wrong_cluster(clusters) {
            return Err(Box::new(sign).into());
        }
        let mut survey = Self { is_proven: sides.view().is_proven(), ..Self::default() };
        let mut suspects = Vec::new();
        for (key, plan) in plans(clusters, &sides, keys).await {
            let view = sides.view();
            match plan? {
                Outcome::Done(plan) if plan.steps.is_empty() && unknown_copy(&view, &key).is_none() => {
                    survey.add(&view, key, plan)
                }
                _ => suspects.push(key),
            }
        }
        if !suspects.is_empty() {
            sleep(GRACE).await;
            let shared_token = sides.view().downstream.shared_token.clone();
            let downstream = Downstream { shared_token, ..Downstream::list(clusters).await? };
            *sides.downstream.write() = downstream;
            reread_few(clusters, &sides, &suspects).await?;
            for (key, plan) in plans(clusters, &sides, suspects).await {
                let Outcome::Done(plan) = plan? else { return Err(SyncError::KeptChanging) };
                survey.add(&sides.view(), key, plan);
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

/// Reads the `suspects` from Rancher again, because the list may be older than changes that the mirror has
/// already applied.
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

/// Returns how long a write has been due. Rancher records a time only for a token that was never mirrored.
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

/// Returns the plan for each key, with only the steps that affect users.
async fn plans(
    clusters: &Clusters,
    sides: &Sides,
    keys: impl IntoIterator<Item = Key>,
) -> Vec<(Key, Result<Outcome<Plan>, SyncError>)> {
    let plans = stream::iter(keys).map(async |key| {
        let facts = Facts::from_view(&sides.view(), &key, true);
        let mut plan = facts.plan(clusters, &mut Notes::default()).await;
        if let Ok(Outcome::Done(plan)) = &mut plan {
            plan.steps.retain(Step::matters_to_users);
        }
        (key, plan)
    });
    plans.buffered(CONCURRENCY).collect().await
}

/// Returns the copy of a token that Rancher does not have, unless `sync` or `token create` has labelled it.
fn unknown_copy(view: &View, key: &Key) -> Option<Arc<TokenCopy>> {
    let Key::Token(name) = key else { return None };
    let copy = view.downstream.tokens.get(name).filter(|_| !view.has_in_rancher(name))?;
    (matches!(copy.meta.owner, Manager::Nobody | Manager::Other) && !copy.meta.is_terminating).then_some(copy)
}

async fn only<R: Record>(clusters: &Clusters, name: &str) -> Result<Records<R>, SyncError> {
    Ok(clusters.get(name).await?.into_iter().map(|record: Arc<R>| (name.into(), record)).collect())
}

/// The status of a principal in Rancher.
pub enum PrincipalInRancher {
    /// No user has the principal. `similar` lists the principals that differ only in provider or letter case.
    Unknown {
        similar: Vec<String>,
    },
    Ambiguous {
        users: Vec<String>,
    },
    NotMember {
        user: String,
    },
    /// The user has a role in the cluster, and the directory should hold this entry and these rules.
    Member {
        user: String,
        entry: Box<Person>,
        access: Access,
    },
}

impl PrincipalInRancher {
    pub async fn read(clusters: &Clusters, principal: &str) -> Result<Self, SyncError> {
        let (users, attributes, version, memberships) = tokio::try_join!(
            Table::list(clusters),
            Table::list(clusters),
            Table::list(clusters),
            Memberships::list(clusters)
        )?;
        let rancher = RancherView { users, attributes, version, memberships, ..RancherView::default() };
        let owners: Vec<_> = rancher.users.names_under((ANYWHERE, principal)).map(String::from).collect();
        let user = match &owners[..] {
            [] => return Ok(Self::Unknown { similar: similar(&rancher, principal) }),
            [user] => user.clone(),
            _ => return Ok(Self::Ambiguous { users: owners }),
        };
        let access = rancher.memberships.access(&clusters.id, rancher.server_version());
        let sides = Sides::new(&clusters.id, rancher.into_shared(), Downstream::default());
        Ok(match PersonFacts::from_view(&sides.view(), &user, true).entry() {
            Some(entry) => Self::Member { user, entry: entry.into(), access },
            None => Self::NotMember { user },
        })
    }
}

fn similar(rancher: &RancherView, principal: &str) -> Vec<String> {
    let id = |principal: &str| principal.rsplit("://").next().unwrap_or_default().to_lowercase();
    let all = rancher.users.in_scope(ANYWHERE).map(|(held, _)| held);
    all.filter(|held| id(held) == id(principal)).map(String::from).collect()
}
