//! Checking all tokens in the namespace for malformed and orphaned objects.
//!
//! A bad object affects only itself, so these findings are warnings. `--token-name` checks one token
//! strictly.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{cluster::namespace_is_missing, finding::Finding, locks::ClusterLocks};
use crate::{
    common::util::text::some_of,
    resources::{
        locks::CredentialFacts,
        rancher::{
            GET_SCOPED_TOKEN, TOKEN_CREATE,
            ace::{AceApi, Inventory, TokenProblem, UnreadableResource},
            describe_user,
        },
    },
};

const TOKENS_CHECK: &str = "records.tokens";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Damage {
    MalformedToken,
    MalformedUser,
    ReservedName,
    Terminating,
    NoHash,
    NoUser,
    Fragile,
    SecretAlone,
    UserAlone,
}

impl Damage {
    /// Returns the kind of damage that a problem indicates, or `None` for a normal state such as expiry.
    fn of(problem: &TokenProblem) -> Option<Self> {
        match problem {
            TokenProblem::NoToken
            | TokenProblem::TokenDisabled
            | TokenProblem::Expired(_)
            | TokenProblem::UserDisabled => None,
            TokenProblem::TokenTerminating
            | TokenProblem::SecretTerminating
            | TokenProblem::UserTerminating => Some(Self::Terminating),
            TokenProblem::MalformedToken(_) | TokenProblem::MalformedInlineHash(_) => {
                Some(Self::MalformedToken)
            }
            TokenProblem::NoSecret | TokenProblem::MalformedSecret(_) => Some(Self::NoHash),
            TokenProblem::NoUser => Some(Self::NoUser),
            TokenProblem::MalformedUser(_) => Some(Self::MalformedUser),
            TokenProblem::Reserved(_) => Some(Self::ReservedName),
        }
    }

    fn is_of_a_user(self) -> bool {
        matches!(self, Self::MalformedUser | Self::ReservedName)
    }

    fn finding(self, names: &BTreeSet<Box<str>>) -> Finding {
        const MALFORMED: &str = "records.malformed";
        const ORPHANED: &str = "records.orphaned";
        const EXAMINE: &str = "`doctor --token-name NAME` says more; revoke those that nobody needs";
        const DELETE: &str = "they let nobody in, and can be deleted";
        let (check, what, remedy) = match self {
            Self::MalformedToken => (MALFORMED, "malformed tokens", EXAMINE),
            Self::MalformedUser => (
                MALFORMED,
                "malformed user attributes",
                "correct them with `kubectl edit clusteruserattribute`",
            ),
            Self::ReservedName => (
                "records.reserved",
                "users refused for a reserved system: name",
                "remove the group, or list it in authentication.allowReserved and run doctor with --config",
            ),
            Self::Terminating => {
                ("records.terminating", "tokens with a part that is deleted but held by a finalizer", EXAMINE)
            }
            Self::NoHash => (ORPHANED, "orphaned tokens, with no usable hash in a Secret", EXAMINE),
            Self::NoUser => (ORPHANED, "orphaned tokens, whose user has no attribute", EXAMINE),
            Self::Fragile => (
                "records.fragile",
                "local tokens that stop when Rancher deletes their user's attribute, as it does whenever its mirror runs",
                "make them anew with `ace-proxy token create`, which keeps the groups in the token",
            ),
            Self::SecretAlone => (ORPHANED, "orphaned Secrets, with a hash but no token", DELETE),
            Self::UserAlone => (ORPHANED, "orphaned user attributes, with no token", DELETE),
        };
        Finding::warn(check, format!("{what}: {}", some_of(&Vec::from_iter(names))), remedy)
    }
}

#[derive(Default)]
struct TokenCounts {
    tokens: usize,
    usable: usize,
    damaged: BTreeMap<Damage, BTreeSet<Box<str>>>,
}

pub async fn examine(ace: &AceApi, locks: &ClusterLocks, allow_reserved: &[String]) -> Vec<Finding> {
    let namespace = &ace.namespace;
    let counts = match TokenCounts::take(ace, locks, allow_reserved).await {
        Ok(counts) => counts,
        Err(error) => {
            let remedy =
                "run doctor with a credential that may list tokens, user attributes and Secrets there";
            return vec![Finding::fail(
                TOKENS_CHECK,
                format!("cannot read the records in {namespace}: {error}"),
                remedy,
            )];
        }
    };
    let summary = format!("tokens in {namespace}: {}, of which usable: {}", counts.tokens, counts.usable);
    let presence = match counts.tokens {
        0 if namespace_is_missing(ace).await => Finding::fail(
            TOKENS_CHECK,
            format!("the namespace {namespace} does not exist, so there are no tokens"),
            "create it, or name the right one with --namespace",
        ),
        0 => Finding::warn(
            TOKENS_CHECK,
            format!(
                "there are no tokens in {namespace}, so every Rancher token gets 401: none is scoped to this cluster, or Rancher is not mirroring"
            ),
            format!("{GET_SCOPED_TOKEN}. If no token then appears, restart Rancher or run `ace-proxy sync`"),
        ),
        _ if counts.usable == 0 => {
            Finding::warn(TOKENS_CHECK, summary, "`ace-proxy token list` shows their states")
        }
        _ => Finding::ok(TOKENS_CHECK, summary),
    };
    [presence].into_iter().chain(counts.damaged.iter().map(|(damage, names)| damage.finding(names))).collect()
}

impl TokenCounts {
    async fn take(
        ace: &AceApi,
        locks: &ClusterLocks,
        allow_reserved: &[String],
    ) -> Result<Self, UnreadableResource> {
        let mut inventory = Inventory::of_tokens(ace).await?;
        inventory.complete(ace).await?;
        let mut counts = Self { tokens: inventory.tokens.len(), ..Self::default() };
        let now = Timestamp::now();
        for (name, token) in &inventory.tokens {
            let entry = inventory.entry(&token.record);
            let is_fragile = token.record.own_claims.is_none()
                && token.record.is_local
                && entry.user.as_ref().is_some_and(|user| user.is_local);
            match entry.validate(allow_reserved, now) {
                Ok(identity) => {
                    counts.usable += usize::from(
                        locks.find(identity.claims(), CredentialFacts::of_token(&token.record)).is_none(),
                    );
                    counts.note(name, is_fragile.then_some(Damage::Fragile));
                }
                Err(problems) => counts
                    .note(name, problems.iter().filter_map(Damage::of).find(|damage| !damage.is_of_a_user())),
            }
        }
        for name in inventory.secrets.keys().filter(|name| !inventory.tokens.contains_key(*name)) {
            counts.note(name, Some(Damage::SecretAlone));
        }
        let owners: BTreeSet<_> = inventory.tokens.values().map(|token| &token.record.user).collect();
        for (name, user) in &inventory.users {
            let problems = user.record.validate(allow_reserved).err().unwrap_or_default();
            let person = describe_user(name, user.record.login_name());
            counts.note(&person, problems.iter().filter_map(Damage::of).find(|damage| damage.is_of_a_user()));
            // Rancher removes a user together with the user's last token, but `token revoke` does not.
            if !owners.contains(name) && user.managed_by.as_deref() != Some(TOKEN_CREATE) {
                counts.note(&person, Some(Damage::UserAlone));
            }
        }
        Ok(counts)
    }

    fn note(&mut self, name: &str, damage: Option<Damage>) {
        if let Some(damage) = damage {
            self.damaged.entry(damage).or_default().insert(name.into());
        }
    }
}
