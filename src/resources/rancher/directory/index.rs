//! Resolving a principal to a Rancher user, and deciding whether that user may sign in. No other module makes
//! this decision.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    access::{Access, AccessMode},
    denial::Denial,
    principal::{LOCAL_PROVIDER, provider_of_group, provider_of_user},
    user::Person,
};
use crate::{
    apiserver::client::Records,
    common::identity::{Claims, ExtraKey, Name},
    resources::rancher::messages::describe_user,
};

/// An issuer's statement about a person who is signing in.
pub struct Assertion {
    /// The auth provider that the issuer belongs to.
    pub provider: String,
    /// The mapped claims, in which the user name is a principal.
    pub claims: Arc<Claims>,
    pub group_source: GroupSource,
    /// The JWT's original claims. This is `None` when `doctor` asks about a principal without a JWT.
    pub jwt: Option<Value>,
}

/// The source of the groups of a person who signs in.
#[derive(Clone, Copy, PartialEq)]
pub enum GroupSource {
    Directory,
    /// The issuer's `claimMappings`.
    Mapping,
    /// The JWT, read as Rancher reads it.
    Rancher,
}

/// The users of one cluster, indexed by name and by principal, and the rules that apply to all of them.
#[derive(Default)]
pub struct Directory {
    pub access: Option<Arc<Access>>,
    people: Records<Person>,
    /// A (principal, user name) pair for each principal of each user.
    principals: BTreeSet<(Arc<str>, Box<str>)>,
}

impl Directory {
    pub fn len(&self) -> usize {
        self.people.len()
    }

    pub fn new(access: Option<Arc<Access>>, people: Records<Person>) -> Self {
        let principals = people.iter().flat_map(|(user, person)| entries(user, person)).collect();
        Self { access, people, principals }
    }

    pub fn person(&self, user: &str) -> Option<&Arc<Person>> {
        self.people.get(user)
    }

    /// Sets or removes one user's entry.
    pub fn set(&mut self, user: &str, person: Option<Person>) {
        if let Some(old) = self.people.remove(user) {
            for entry in entries(user, &old) {
                self.principals.remove(&entry);
            }
        }
        if let Some(person) = person {
            self.principals.extend(entries(user, &person));
            self.people.insert(user.into(), Arc::new(person));
        }
    }

    /// Converts an issuer's assertion to the claims of the matching Rancher user, if that user may sign in.
    pub fn sign_in(&self, assertion: &Assertion, now: Timestamp) -> Result<Claims, Denial> {
        let Assertion { provider, claims: asserted, group_source, jwt } = assertion;
        let provider = provider.as_str();
        check_provider(provider, asserted)?;
        let principal = asserted.user().as_str();
        let access = self.access.as_ref().ok_or_else(|| Denial::NoDirectory(principal.into()))?;
        if access.expires_at() <= now {
            return Err(Denial::Expired(access.expires_at()));
        }
        if let (Some(required), Some(jwt)) = (access.login.required_acr(provider), jwt)
            && jwt["acr"] != required
        {
            return Err(Denial::WrongAcr {
                required: required.into(),
                found: jwt["acr"].as_str().map(Box::from),
            });
        }
        let (user, person) = self.find(principal)?;
        let recorded: Vec<&str> = person.groups.iter().map(AsRef::as_ref).collect();
        let read;
        let groups = match (group_source, jwt) {
            (GroupSource::Mapping, _) => asserted.groups().iter().map(Name::as_str).collect(),
            (GroupSource::Rancher, Some(jwt)) => {
                read = access.login.groups(provider, jwt, &recorded);
                read.iter().map(String::as_str).collect()
            }
            _ => recorded,
        };
        let described = || describe_user(user, person.login_name());
        if !person.enabled {
            return Err(Denial::Disabled(described()));
        }
        if !may_authenticate(access, provider, user, person, &groups)? {
            return Err(Denial::AccessMode { user: described(), provider: provider.into() });
        }
        if !person.member && !groups.iter().any(|group| access.groups.contains(*group)) {
            return Err(Denial::NotMember(described()));
        }
        let claims = asserted.renamed(user, groups)?.with_description(ExtraKey::PRINCIPAL_ID, principal);
        Ok(claims.with_description(ExtraKey::USERNAME, &person.login_name))
    }

    fn find(&self, principal: &str) -> Result<(&str, &Person), Denial> {
        let from = self.principals.range((Arc::from(principal), Box::default())..);
        let mut users = from.take_while(|(held, _)| **held == *principal).map(|(_, user)| &**user);
        let found = users.next().and_then(|user| Some((user, &**self.people.get(user)?)));
        let (user, person) = found.ok_or_else(|| Denial::Unknown(principal.into()))?;
        if users.next().is_some() || has(&person.ambiguous, principal) {
            return Err(Denial::Ambiguous(principal.into()));
        }
        Ok((user, person))
    }
}

fn entries(user: &str, person: &Person) -> impl Iterator<Item = (Arc<str>, Box<str>)> {
    person.principals.iter().map(move |principal| (principal.clone(), user.into()))
}

fn has(names: &[Arc<str>], wanted: &str) -> bool {
    names.iter().any(|name| **name == *wanted)
}

/// Checks that the issuer has named only principals of its own provider.
fn check_provider(provider: &str, asserted: &Claims) -> Result<(), Denial> {
    let foreign =
        |kind, name: &Name| Denial::Foreign { kind, name: name.as_str().into(), provider: provider.into() };
    if provider_of_user(asserted.user().as_str()) != Some(provider) {
        return Err(foreign("user", asserted.user()));
    }
    match asserted.groups().iter().find(|group| provider_of_group(group.as_str()) != Some(provider)) {
        Some(group) => Err(foreign("group", group)),
        None => Ok(()),
    }
}

/// Returns whether Rancher would let the person log in through `provider`. Only the `groups` of that provider
/// count, because Rancher would learn no others at that login.
fn may_authenticate(
    access: &Access,
    provider: &str,
    user: &str,
    person: &Person,
    groups: &[&str],
) -> Result<bool, Denial> {
    // Rancher's local provider is always enabled and has no access mode.
    if provider == LOCAL_PROVIDER {
        return Ok(true);
    }
    let rules = access.providers.get(provider).ok_or_else(|| Denial::ProviderOff(provider.into()))?;
    let groups: HashSet<&str> =
        groups.iter().copied().filter(|group| provider_of_group(group) == Some(provider)).collect();
    let is_listed =
        has(&person.allowed_by, provider) || groups.iter().any(|group| rules.allowed_groups.contains(*group));
    let is_bound = person.bound_as.iter().any(|name| **name == *user || groups.contains(&**name));
    Ok(match rules.access_mode {
        AccessMode::Unrestricted => true,
        AccessMode::Restricted => is_listed || is_bound,
        AccessMode::Required => is_listed,
    })
}
