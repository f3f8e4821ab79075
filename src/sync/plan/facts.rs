//! The input to planning: the objects that both clusters hold for one key.

use super::{
    access::AccessFacts,
    debounce::DebounceFacts,
    directory_user::PersonFacts,
    outcome::{Notes, Plan},
    token::TokenFacts,
    user::UserFacts,
};
use crate::sync::{
    clusters::Clusters,
    error::{Outcome, SyncError},
    key::Key,
    view::View,
};

pub enum Facts {
    Debounce(DebounceFacts),
    User(Box<UserFacts>),
    Token(Box<TokenFacts>),
    Access(AccessFacts),
    Person(Box<PersonFacts>),
}

impl Facts {
    /// Collects the objects from the view. With ACE off, Rancher is treated as empty.
    pub fn from_view(view: &View, key: &Key, on: bool) -> Self {
        match key {
            Key::Debounce => Self::Debounce(DebounceFacts::from_view(view, on)),
            Key::User(name) => Self::User(UserFacts::from_view(view, name, on).into()),
            Key::Token(name) => Self::Token(TokenFacts::from_view(view, name, on).into()),
            Key::Access => Self::Access(AccessFacts::from_view(view, on)),
            Key::Person(name) => Self::Person(PersonFacts::from_view(view, name, on).into()),
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        match self {
            Self::Debounce(facts) => facts.reread_downstream(clusters).await,
            Self::User(facts) => facts.reread_downstream(clusters).await,
            Self::Token(facts) => facts.reread_downstream(clusters).await,
            Self::Access(facts) => facts.reread_downstream(clusters).await,
            Self::Person(facts) => facts.reread_downstream(clusters).await,
        }
    }

    pub async fn reread_management(&mut self, clusters: &Clusters) -> Result<Outcome, SyncError> {
        match self {
            Self::Debounce(facts) => facts.reread_management(clusters).await.map(Outcome::Done),
            Self::User(facts) => facts.reread_management(clusters).await,
            Self::Token(facts) => facts.reread_management(clusters).await.map(Outcome::Done),
            Self::Access(facts) => facts.reread_management(clusters).await,
            Self::Person(facts) => facts.reread_management(clusters).await,
        }
    }

    /// Returns a hash of what Rancher wants downstream, or `None` if Rancher wants nothing.
    pub fn fingerprint(&self) -> Option<u64> {
        match self {
            Self::Debounce(facts) => facts.fingerprint(),
            Self::User(facts) => facts.fingerprint(),
            Self::Token(facts) => facts.fingerprint(),
            Self::Access(facts) => facts.fingerprint(),
            Self::Person(facts) => facts.fingerprint(),
        }
    }

    /// Computes the plan. Rancher is read only to check a hash that another writer salted.
    pub async fn plan(&self, clusters: &Clusters, notes: &mut Notes) -> Result<Outcome<Plan>, SyncError> {
        Ok(Outcome::Done(match self {
            Self::Debounce(facts) => facts.plan(),
            Self::Access(facts) => facts.plan(),
            Self::Person(facts) => facts.plan(),
            Self::User(facts) => facts.plan(notes),
            Self::Token(facts) => match facts.stored_hash_is_right(clusters, notes).await? {
                Outcome::Done(is_right) => facts.plan(is_right),
                Outcome::Stale => return Ok(Outcome::Stale),
            },
        }))
    }
}
