//! Resolving a login name once for a whole fleet, so that it also applies in clusters that do not know it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail};
use tokio::{
    sync::{OnceCell, watch},
    time::timeout,
};

use super::report::ContextsReport;
use crate::{
    cli::terminal::note,
    common::util::text::some_of,
    resources::{
        locks::{KnownNames, Target, TargetKind},
        rancher::ace::AceApi,
    },
};

/// How long the other clusters have to disagree, once one cluster knows the name. A cluster that hangs delays the
/// rest by no more than this.
const PATIENCE: Duration = Duration::from_secs(3);

/// A typed name, and what the clusters know about it.
pub struct FleetUser<'a> {
    typed: &'a str,
    answers: watch::Sender<Answers>,
    /// The user name, or `None` if the name is ambiguous.
    decision: OnceCell<Option<String>>,
}

#[derive(Default)]
struct Answers {
    /// The number of contexts that may still answer.
    pending: usize,
    /// The contexts that know the name, by the user whom they take it for.
    users: BTreeMap<String, Vec<String>>,
    /// The message of a cluster in which several users have the name.
    ambiguity: Option<String>,
    /// The message of a cluster that does not know the name.
    unknown: Option<String>,
}

/// One context's right to answer. Dropping it counts as having no answer.
pub struct Voter<'a> {
    user: &'a FleetUser<'a>,
    context: &'a str,
}

impl Voter<'_> {
    pub async fn look_up(self, ace: &AceApi) {
        let FleetUser { typed, answers, .. } = self.user;
        let known = KnownNames::read(ace).await;
        let mut user = known.resolve_user(typed).await;
        let target = Target { kind: TargetKind::User, name: (*typed).into() };
        if user == Ok(None) && known.matches(&target, true).await.unwrap_or(false) {
            user = Ok(Some((*typed).into()));
        }
        answers.send_modify(|answers| match user {
            Ok(Some(user)) => answers.users.entry(user).or_default().push(self.context.into()),
            Ok(None) => {
                answers.unknown.get_or_insert_with(|| self.about(known.explain_unknown(&target)));
            }
            Err(ambiguous) => answers.ambiguity = Some(self.about(ambiguous.to_string())),
        });
    }

    fn about(&self, message: String) -> String {
        format!("in {}, {message}", self.context)
    }
}

impl Drop for Voter<'_> {
    fn drop(&mut self) {
        self.user.answers.send_modify(|answers| answers.pending -= 1);
    }
}

impl<'a> FleetUser<'a> {
    pub fn new(typed: &'a str, contexts: usize) -> Self {
        let answers = watch::Sender::new(Answers { pending: contexts, ..Answers::default() });
        Self { typed, answers, decision: OnceCell::new() }
    }

    pub fn voter(&'a self, context: &'a str) -> Voter<'a> {
        Voter { user: self, context }
    }

    /// Waits for the decision, and returns the user name.
    pub async fn decided(&self) -> anyhow::Result<&str> {
        let decision = self.decision.get_or_init(async || {
            let mut answers = self.answers.subscribe();
            let _ = answers.wait_for(|answers| answers.pending == 0 || !answers.users.is_empty()).await;
            let _ = timeout(PATIENCE, answers.wait_for(|answers| answers.pending == 0)).await;
            self.user_so_far().ok().map(|user| user.unwrap_or_else(|| self.typed.into()))
        });
        decision.await.as_deref().context("nothing was done, because the name is ambiguous")
    }

    /// Says whom the name was taken for. Clusters that disagreed after the decision make the command fail too.
    pub fn explain(&self, report: &mut ContextsReport) {
        let typed = self.typed;
        let decided = self.decision.get().and_then(Option::as_deref);
        let taken_for = decided.filter(|user| *user != typed);
        if let Some(user) = taken_for {
            note(&format!("{typed:?} was taken for the user {user}"));
        }
        match self.user_so_far() {
            Ok(Some(user)) if decided.is_none_or(|decided| decided == user) => {}
            Ok(Some(_)) => report.fail(format!("{typed:?} is also a user name; check which user was meant")),
            Ok(None) => {
                let example = self.answers.borrow().unknown.clone().map(|why| format!(" ({why})"));
                report
                    .fail(format!("no cluster that answered knows {typed:?}{}", example.unwrap_or_default()));
            }
            Err(error) => report.fail(error.to_string()),
        }
    }

    /// Returns the user whom the clusters agree on. As in one cluster, a user name wins over a login name.
    fn user_so_far(&self) -> anyhow::Result<Option<String>> {
        let answers = self.answers.borrow();
        if answers.users.contains_key(self.typed) {
            return Ok(Some(self.typed.into()));
        }
        if let Some(ambiguity) = &answers.ambiguity {
            bail!("{ambiguity}");
        }
        if answers.users.len() > 1 {
            let users =
                answers.users.iter().map(|(user, contexts)| format!("{user} in [{}]", some_of(contexts)));
            bail!(
                "{:?} is ambiguous: it is {}; give the user name",
                self.typed,
                some_of(&Vec::from_iter(users))
            );
        }
        Ok(answers.users.keys().next().cloned())
    }
}
