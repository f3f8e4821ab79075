//! Checking whether one person would be admitted to a cluster, and with which credentials.

use jiff::Timestamp;

use super::{finding::Finding, locks::ClusterLocks, sign_in};
use crate::{
    common::{identity::Claims, util::text::some_of},
    resources::{
        locks::CredentialFacts,
        rancher::{
            ace::{AceApi, Inventory, People},
            directory::{Assertion, GroupSource, LOCAL_PROVIDER, provider_of_user},
        },
    },
};

pub const CHECK: &str = "user.access";
const GRANT: &str = "give them a role in the cluster, and have them download a kubeconfig from Rancher";

/// Checks the person whom `typed` names by user name, login name or principal. The result is a warning if the
/// cluster simply has nothing for them.
pub async fn examine(ace: &AceApi, typed: &str, locks: &ClusterLocks, allow_reserved: &[String]) -> Finding {
    credentials(ace, typed, locks, allow_reserved).await.unwrap_or_else(|finding| finding)
}

async fn credentials(
    ace: &AceApi,
    typed: &str,
    locks: &ClusterLocks,
    allow_reserved: &[String],
) -> Result<Finding, Finding> {
    let people = People::list(ace).await;
    if let Some(error) = &people.unreadable {
        return Err(unreadable(error));
    }
    let mut inventory = Inventory::of_tokens(ace).await.map_err(unreadable)?;
    inventory.complete(ace).await.map_err(unreadable)?;
    let has_token = inventory.tokens.values().any(|token| *token.record.user == *typed);
    let user = people
        .resolve(typed, has_token)
        .map_err(|ambiguous| Finding::fail(CHECK, ambiguous.to_string(), "give the user name"))?
        .ok_or_else(|| Finding::warn(CHECK, format!("no: {typed:?} is not known here"), GRANT))?;

    let now = Timestamp::now();
    let mut valid_tokens = 0;
    let mut obstacles = Vec::new();
    for token in inventory.tokens.values().map(|token| &token.record).filter(|token| *token.user == *user) {
        match inventory.entry(token).validate(allow_reserved, now) {
            Ok(identity) => match locks.find(identity.claims(), CredentialFacts::of_token(token)) {
                Some(lock) => obstacles.push(lock.to_string()),
                None => valid_tokens += 1,
            },
            Err(problems) => obstacles.push(problems[0].to_string()),
        }
    }
    let mut ways = Vec::from_iter((valid_tokens > 0).then(|| format!("a token ({valid_tokens} valid)")));

    let directory = sign_in::read(ace).await.map_err(unreadable)?;
    for principal in directory.person(&user).iter().flat_map(|person| &person.principals) {
        let provider = provider_of_user(principal).filter(|provider| *provider != LOCAL_PROVIDER);
        let Some((provider, claims)) = provider.zip(Claims::new(principal, [""; 0]).ok()) else { continue };
        let group_source = GroupSource::Directory;
        let assertion =
            Assertion { provider: provider.into(), claims: claims.into(), group_source, jwt: None };
        match directory.sign_in(&assertion, now) {
            Ok(claims) => match locks.find(&claims, CredentialFacts::FUTURE) {
                Some(lock) => obstacles.push(lock.to_string()),
                None => ways.push(format!("signing in with {provider}, if the proxy has that issuer")),
            },
            Err(denial) => obstacles.push(denial.to_string()),
        }
    }

    let user = people.describe(&user);
    obstacles.sort();
    obstacles.dedup();
    Ok(match (&ways[..], &obstacles[..]) {
        ([], []) => Finding::warn(CHECK, format!("no: {user} has no token here, and cannot sign in"), GRANT),
        ([], _) => {
            let remedy = "`ace-proxy doctor --token-name NAME` and `--principal NAME` give each remedy";
            Finding::fail(CHECK, format!("no: {user}: {}", some_of(&obstacles)), remedy)
        }
        _ => Finding::ok(CHECK, format!("{user} gets in by {}", ways.join(", or by "))),
    })
}

fn unreadable(error: impl std::fmt::Display) -> Finding {
    let remedy = "use a credential that may list tokens, users and Secrets there";
    Finding::fail(CHECK, format!("not checked: {error}"), remedy)
}
