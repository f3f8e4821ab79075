//! Listing tokens with their states, without any secret or hash.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    apiserver::client::ApiError,
    resources::{
        locks,
        locks::{CredentialFacts, LockIndex},
        rancher::ace::{
            AceApi, Ambiguous, Inventory, People, Stored, Token, TokenProblem, UnreadableResource,
        },
    },
};

/// Every state that a token can be in.
pub const STATES: [&str; 12] = [
    "active",
    "locked",
    "expired",
    "disabled",
    "user-disabled",
    "no-user",
    "no-hash",
    "reserved",
    "malformed",
    "user-malformed",
    "terminating",
    "unknown",
];

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error(
        "the CRD for clusterauthtokens is not installed: start `ace-proxy serve` with ACE on, or run `ace-proxy crds | kubectl apply -f -`"
    )]
    NoCrd,
    #[error(transparent)]
    Api(ApiError),
    #[error(transparent)]
    Ambiguous(#[from] Ambiguous),
}

/// The conditions that select which tokens are listed.
#[derive(Default)]
pub struct Filter {
    /// A user name, a login name or a principal.
    pub user: Option<String>,
    /// The states to list, or all states if this is empty.
    pub states: Vec<String>,
    /// The minimum time since the last use. A token that was never used counts from its creation.
    pub unused_for: Option<Duration>,
}

/// One row of `token list`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenSummary {
    pub name: String,
    pub user: Option<String>,
    pub login_name: Option<String>,
    /// `active` exactly if the proxy accepts the token, `unknown` if that cannot be determined, and otherwise
    /// the reason for the refusal.
    pub state: &'static str,
    /// An explanation, where the state alone is not enough.
    pub problem: Option<String>,
    pub expires_at: Option<Timestamp>,
    pub last_used_at: Option<Timestamp>,
    pub created_at: Option<Timestamp>,
    pub created_by: Option<String>,
    pub managed_by: Option<String>,
    pub description: Option<String>,
}

#[derive(Default)]
pub struct TokenList {
    /// The tokens, sorted by name.
    pub tokens: Vec<TokenSummary>,
    /// A message if the filter's user is unknown.
    pub unknown_user: Option<String>,
    /// The error, if Secrets or users could not be read and only the tokens themselves were validated.
    pub unreadable: Option<UnreadableResource>,
    /// The error, if the locks could not be read. A token that is listed as active may then be locked.
    pub unreadable_locks: Option<ApiError>,
}

pub async fn list(ace: &AceApi, filter: &Filter, allow_reserved: &[String]) -> Result<TokenList, ListError> {
    let mut listing = TokenList::default();
    let mut inventory = all_tokens(ace).await?;
    let people = People::list(ace).await;
    if let Some(typed) = &filter.user {
        listing.unknown_user = keep_users(&mut inventory, &people, typed)?;
    }
    if inventory.tokens.is_empty() {
        return Ok(listing);
    }
    listing.unreadable = inventory.complete(ace).await.err();
    let locks = locks::list(ace).await;
    listing.unreadable_locks = locks.as_ref().err().cloned();
    let locks = locks.unwrap_or_default();
    let now = Timestamp::now();
    for stored in inventory.tokens.values() {
        let (state, problem) = match listing.unreadable {
            Some(_) => stored.record.problems(now).first().map_or(("unknown", None), state_of),
            None => validate(&inventory, stored, &locks, &people, allow_reserved, now),
        };
        let user = inventory.users.get(&stored.record.user);
        let summary =
            TokenSummary::new(stored, user.and_then(|user| user.record.login_name()), state, problem);
        if filter.keeps(&summary, now) {
            listing.tokens.push(summary);
        }
    }
    listing.tokens.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(listing)
}

/// Lists only the tokens, without their Secrets and users.
pub(super) async fn all_tokens(ace: &AceApi) -> Result<Inventory, ListError> {
    Inventory::of_tokens(ace).await.map_err(|error| match error.cause {
        cause if cause.is(StatusCode::NOT_FOUND) => ListError::NoCrd,
        cause => ListError::Api(cause),
    })
}

fn has_tokens(inventory: &Inventory, user: &str) -> bool {
    inventory.tokens.values().any(|token| *token.record.user == *user)
}

/// Keeps only the tokens of the user that `typed` refers to. Returns a message if there is no such user.
pub(super) fn keep_users(
    inventory: &mut Inventory,
    people: &People,
    typed: &str,
) -> Result<Option<String>, ListError> {
    let user = people.resolve(typed, has_tokens(inventory, typed))?;
    inventory.tokens.retain(|_, token| Some(&*token.record.user) == user.as_deref());
    Ok(user.is_none().then(|| people.explain_not_found(typed)))
}

/// Returns a token's state and an explanation.
fn validate(
    inventory: &Inventory,
    stored: &Stored<Token>,
    locks: &LockIndex,
    people: &People,
    allow_reserved: &[String],
    now: Timestamp,
) -> (&'static str, Option<String>) {
    match inventory.entry(&stored.record).validate(allow_reserved, now) {
        Err(problems) => state_of(&problems[0]),
        Ok(identity) => match locks.find(
            identity.claims(),
            CredentialFacts::of_token(&stored.record),
            |user| people.records(user),
            now,
        ) {
            Some(lock) => ("locked", Some(lock.to_string())),
            None => ("active", None),
        },
    }
}

fn state_of(problem: &TokenProblem) -> (&'static str, Option<String>) {
    let needs_detail = !matches!(problem, TokenProblem::TokenDisabled | TokenProblem::Expired(_));
    (problem.state(), needs_detail.then(|| problem.to_string()))
}

impl Filter {
    fn keeps(&self, token: &TokenSummary, now: Timestamp) -> bool {
        let is_idle = |least: Duration| {
            let since = token.last_used_at.or(token.created_at);
            since.is_none_or(|since| since.checked_add(least).is_ok_and(|due| due <= now))
        };
        (self.states.is_empty() || self.states.iter().any(|state| state == token.state))
            && self.unused_for.is_none_or(is_idle)
    }
}

impl TokenSummary {
    fn new(
        stored: &Stored<Token>,
        login_name: Option<&str>,
        state: &'static str,
        problem: Option<String>,
    ) -> Self {
        let token = &stored.record;
        Self {
            name: token.name.as_str().into(),
            user: Some(token.user.to_string()).filter(|user| !user.is_empty()),
            login_name: login_name.map(String::from),
            state,
            problem,
            expires_at: token.expires_at,
            last_used_at: stored.last_used_at,
            created_at: stored.created_at,
            created_by: stored.created_by.as_deref().map(String::from),
            managed_by: stored.managed_by.as_deref().map(String::from),
            description: stored.description.as_deref().map(String::from),
        }
    }
}
