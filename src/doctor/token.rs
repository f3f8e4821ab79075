//! Checking one token, and reporting all of its problems instead of only the first.

use std::str::FromStr;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use super::{
    finding::{CheckStatus, Finding},
    locks::ClusterLocks,
};
use crate::{
    apiserver::client::SECRETS,
    common::{identity::Name, util::text::some_of},
    resources::{
        locks::CredentialFacts,
        rancher::{
            Bearer, GET_SCOPED_TOKEN, TokenName,
            ace::{AceApi, TOKENS, TokenEntry, TokenProblem, UnreadableResource, User},
            describe_user, missing_user,
        },
    },
};

const RECORD: &str = "token.record";
const EXPIRY: &str = "token.expiry";
const SECRET: &str = "token.secret";
const USER: &str = "token.user";

const MIRROR_AGAIN: &str = "get a new token, or have this one mirrored again with `ace-proxy sync`";

/// The token to check, with its secret if the whole token was given.
#[derive(Clone)]
pub struct PastedToken {
    pub name: TokenName,
    secret: Option<SecretString>,
}

impl FromStr for PastedToken {
    type Err = &'static str;

    fn from_str(pasted: &str) -> Result<Self, Self::Err> {
        let secret = Bearer::parse(pasted.trim()).map(|bearer| bearer.secret.into());
        Ok(Self { name: pasted.parse()?, secret })
    }
}

pub async fn examine(
    ace: &AceApi,
    pasted: &PastedToken,
    locks: &ClusterLocks,
    allow_reserved: &[String],
) -> Vec<Finding> {
    let entry = match ace.read_entry(pasted.name.as_str()).await {
        Ok(entry) => entry,
        Err(error) => return vec![unreadable(ace, &error)],
    };

    let mut findings = match entry.validate(allow_reserved, Timestamp::now()) {
        Ok(identity) => {
            let facts = entry.token.as_deref().map(CredentialFacts::of_token).unwrap_or_default();
            Vec::from_iter(locks.stopping("token.lock", identity.claims(), facts))
        }
        Err(problems) => problems.iter().map(|problem| failure(problem, ace, &pasted.name, &entry)).collect(),
    };
    // A check that found a problem reports no success.
    let mut others = other_findings(&entry, pasted);
    others.retain(|other| {
        other.status == CheckStatus::Fail || findings.iter().all(|problem| problem.check != other.check)
    });
    findings.extend(others);
    findings.sort_by_key(|finding| {
        [RECORD, EXPIRY, SECRET, USER].iter().take_while(|check| **check != finding.check).count()
    });
    findings
}

fn user_of(entry: &TokenEntry) -> String {
    let user = entry.token.as_ref().map_or("", |token| &token.user);
    describe_user(user, entry.user.as_deref().and_then(User::login_name))
}

fn new_token() -> String {
    format!("get a new token: run `ace-proxy token create`, or {GET_SCOPED_TOKEN}")
}

fn unreadable(ace: &AceApi, error: &UnreadableResource) -> Finding {
    let check = match error.resource {
        TOKENS => RECORD,
        SECRETS => SECRET,
        _ => USER,
    };
    let remedy =
        format!("run doctor with a credential that may get {} in {}", error.resource.plural, ace.namespace);
    Finding::fail(check, error.to_string(), remedy)
}

fn failure(problem: &TokenProblem, ace: &AceApi, name: &TokenName, entry: &TokenEntry) -> Finding {
    const REMOVE_FINALIZERS: &str =
        "a finalizer holds it: remove that, and then have the token mirrored again or get a new one";
    let user = user_of(entry);
    let token =
        |problem: &str, remedy: &str| Finding::fail(RECORD, format!("the token {name} {problem}"), remedy);
    let attribute =
        |problem: &str, remedy| Finding::fail(USER, format!("the user attribute {user} {problem}"), remedy);
    let secret = |message: String, remedy| Finding::fail(SECRET, message, remedy);
    match problem {
        TokenProblem::NoToken => Finding::fail(
            RECORD,
            format!(
                "there is no token {name} in {}: it was deleted, or it is not scoped to this cluster \
                 (an API key with no scope never works through ACE), or Rancher is not mirroring tokens, \
                 as when ACE was switched on after Rancher started",
                ace.namespace
            ),
            format!(
                "if the token is scoped to this cluster, restart Rancher or run `ace-proxy sync` (--management-kubeconfig tells); if not, {GET_SCOPED_TOKEN}"
            ),
        ),
        TokenProblem::TokenTerminating => token("is being deleted", REMOVE_FINALIZERS),
        TokenProblem::MalformedToken(defect) => token(&format!("is malformed: {defect}"), MIRROR_AGAIN),
        TokenProblem::TokenDisabled => token(
            "is disabled",
            &format!("if its auth provider is disabled in Rancher, enable that; otherwise {}", new_token()),
        ),
        TokenProblem::Expired(end) => {
            Finding::fail(EXPIRY, format!("the token expired at {end:.0}"), new_token())
        }
        TokenProblem::MalformedInlineHash(error) => {
            secret(format!("the hash in the token itself is unusable: {error}"), MIRROR_AGAIN)
        }
        TokenProblem::NoSecret => {
            secret(format!("the Secret {name}, which should hold the token's hash, is missing"), MIRROR_AGAIN)
        }
        TokenProblem::SecretTerminating => {
            secret(format!("the Secret {name} is being deleted"), REMOVE_FINALIZERS)
        }
        TokenProblem::MalformedSecret(defect) => {
            secret(format!("the hash in the Secret {name} is unusable: {defect}"), MIRROR_AGAIN)
        }
        TokenProblem::NoUser => attribute(
            "is missing: no ClusterUserAttribute has that name",
            missing_user(entry.token.as_ref().is_some_and(|token| token.is_local)),
        ),
        TokenProblem::UserTerminating => attribute("is being deleted", REMOVE_FINALIZERS),
        TokenProblem::MalformedUser(defect) => attribute(
            &format!("is malformed: {defect}"),
            "correct it with `kubectl edit clusteruserattribute`",
        ),
        TokenProblem::UserDisabled => attribute("is disabled", "activate the user in Rancher"),
        TokenProblem::Reserved(error) => Finding::fail(
            "token.reserved",
            error.to_string(),
            "take the user out of that group, or list it there; doctor reads the list from --config",
        ),
    }
}

/// Reports what is correct about the token, and whether the pasted secret matches.
fn other_findings(entry: &TokenEntry, pasted: &PastedToken) -> Vec<Finding> {
    let Some(token) = &entry.token else { return Vec::new() };
    let name = &pasted.name;
    let user = user_of(entry);
    let mut findings = vec![Finding::ok(RECORD, format!("the token {name} exists, for the user {user}"))];
    if token.defect.is_none() {
        let end = token.expires_at.map_or("has no end date".into(), |end| format!("is valid until {end:.0}"));
        findings.push(Finding::ok(EXPIRY, format!("the token {end}")));
    }
    if let Some(hash) = entry.hash() {
        let place = if token.inline_hash.is_some() {
            "the token itself".into()
        } else {
            format!("the Secret {name}")
        };
        findings.push(match &pasted.secret {
            None => Finding::ok(SECRET, format!("the hash in {place} is well-formed")),
            Some(secret) if hash.matches(secret.expose_secret()) => {
                Finding::ok(SECRET, format!("the secret matches the hash in {place}"))
            }
            Some(_) => Finding::fail(
                SECRET,
                format!("the secret does not match the hash in {place}"),
                format!("check that it was copied whole, or {}", new_token()),
            ),
        });
    }
    if let Some(claims) = entry.own_claims().or_else(|| entry.user.as_ref()?.claims.as_ref().ok()) {
        let groups: Vec<_> = claims.groups().iter().map(Name::as_str).collect();
        let groups =
            if groups.is_empty() { "no groups".into() } else { format!("the groups {}", some_of(&groups)) };
        findings.push(Finding::ok(USER, format!("the user {user} is enabled, with {groups}")));
    }
    findings
}
