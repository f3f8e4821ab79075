//! Planning a user's entry in the directory, which exists for as long as the user has a role in the cluster.

use std::sync::Arc;

use serde_json::json;

use super::{
    access::directory_step,
    outcome::{Plan, fingerprint},
};
use crate::{
    resources::rancher::{
        Attribute, RancherUser,
        directory::{Person, is_system_principal},
    },
    sync::{
        clusters::Clusters,
        collection::Collection::People,
        copy::DirectoryCopy,
        error::{Outcome, SyncError},
        reader::Reader,
        view::View,
    },
};

pub struct PersonFacts {
    name: Box<str>,
    wanted: Wanted,
    ambiguous: Box<[Arc<str>]>,
    copy: Option<Arc<DirectoryCopy<Person>>>,
}

/// The entry that Rancher's objects call for.
enum Wanted {
    /// No directory is wanted.
    Nothing,
    /// The memberships have not been listed. No entry is added, but an existing entry still follows changes
    /// to the user.
    UserOnly(Option<Person>),
    Whole(Option<Person>),
}

impl PersonFacts {
    pub fn from_view(view: &View, name: &str, on: bool) -> Self {
        let rancher = &view.rancher;
        let user = rancher.users.get(name);
        let ambiguous = user.as_ref().map(|user| rancher.ambiguous(user)).unwrap_or_default();
        let person = from_user(user, rancher.attributes.get(name), &ambiguous);
        let wanted = if !view.wants_directory(on) {
            Wanted::Nothing
        } else if rancher.memberships.is_available() {
            Wanted::Whole(person.and_then(|person| rancher.memberships.complete(view.id, name, person)))
        } else {
            Wanted::UserOnly(person)
        };
        Self { name: name.into(), wanted, ambiguous, copy: view.downstream.people.get(name) }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        self.copy = clusters.get(&self.name).await?;
        Ok(())
    }

    /// Reads Rancher again. The listed memberships may be a moment old, so they can confirm the view but not
    /// replace it.
    pub async fn reread_management(&mut self, clusters: &Clusters) -> Result<Outcome, SyncError> {
        let (user, attribute) = tokio::try_join!(clusters.get(&self.name), clusters.get(&self.name))?;
        let person = from_user(user, attribute, &self.ambiguous);
        match &mut self.wanted {
            Wanted::Nothing => {}
            Wanted::UserOnly(known) => *known = person,
            Wanted::Whole(viewed) => {
                let memberships = clusters.management.recent_memberships().await?;
                let current =
                    person.and_then(|person| memberships.complete(&clusters.id, &self.name, person));
                return Ok(Outcome::stale_unless(current == *viewed));
            }
        }
        Ok(Outcome::Done(()))
    }

    pub fn fingerprint(&self) -> Option<u64> {
        match &self.wanted {
            Wanted::Nothing => None,
            Wanted::UserOnly(person) => person.as_ref().filter(|_| self.copy.is_some()).map(fingerprint),
            Wanted::Whole(person) => person.as_ref().map(fingerprint),
        }
    }

    /// Returns the entry that the user should have, if any.
    pub fn entry(&self) -> Option<Person> {
        match &self.wanted {
            Wanted::Nothing => None,
            Wanted::Whole(person) => person.clone(),
            Wanted::UserOnly(person) => {
                let Person { member, allowed_by, bound_as, .. } = self.copy.as_ref()?.spec.clone()?;
                Some(Person { member, allowed_by, bound_as, ..person.clone()? })
            }
        }
    }

    pub fn plan(&self) -> Plan {
        let is_on = !matches!(self.wanted, Wanted::Nothing);
        let step = directory_step(
            People,
            &self.name,
            self.entry(),
            self.copy.as_deref(),
            is_on,
            |entry| json!({"spec": entry}),
        );
        Plan { steps: Vec::from_iter(step), ..Plan::default() }
    }
}

/// Builds an entry from a `User` and its `UserAttribute`. Returns `None` for an account of Rancher's agents,
/// or if the groups are malformed.
fn from_user(
    user: Option<Arc<RancherUser>>,
    attribute: Option<Arc<Attribute>>,
    ambiguous: &[Arc<str>],
) -> Option<Person> {
    let user = user.filter(|user| !user.principals.iter().any(|principal| is_system_principal(principal)))?;
    let profile = match &attribute {
        Some(attribute) => Some(attribute.profile.as_ref()?),
        None => None,
    };
    let mut groups: Vec<Arc<str>> =
        profile.iter().flat_map(|profile| &profile.groups).map(|group| group.as_str().into()).collect();
    groups.dedup();
    let login_name = profile.and_then(|profile| profile.extras.login_names().next());
    Some(Person {
        enabled: user.enabled,
        login_name: login_name.map_or(&*user.username, String::as_str).into(),
        principals: user.principals.clone(),
        ambiguous: ambiguous.into(),
        groups: groups.into(),
        ..Person::default()
    })
}
