//! Given what both clusters hold of one token, user or setting: the writes that are due.

mod debounce;
mod token;
mod user;

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use self::{debounce::DebounceFacts, token::TokenFacts, user::UserFacts};
use super::{
    clusters::{Clusters, SyncError},
    skip::Skip,
    step::Step,
    view::View,
};

/// What is reconciled as one. Users sort first, so that a new token finds its user in place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Debounce,
    User(Box<str>),
    /// A `ClusterAuthToken` and its Secret.
    Token(Box<str>),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debounce => f.write_str("the debounce setting"),
            Self::User(name) => write!(f, "user {name}"),
            Self::Token(name) => write!(f, "token {name}"),
        }
    }
}

#[derive(Default)]
pub struct Plan {
    /// In order. Reports to Rancher come last, so that their failure holds up nothing.
    pub steps: Vec<Step>,
    /// A token that is downstream once the steps are taken.
    pub is_mirrored: bool,
    pub skip: Option<Skip>,
    /// A user whose copy may not be written, and is not as Rancher has it.
    pub user_differs: bool,
}

/// What one plan leaves for the next.
#[derive(Clone, Default)]
pub struct Notes {
    /// (our hash, another hash) that were found to be of the same secret.
    same_secret: Option<(Box<str>, Box<str>)>,
    /// Rancher has been seen to know of the refresh that downstream asks for.
    refresh_is_known: bool,
}

pub enum Facts {
    Debounce(DebounceFacts),
    User(Box<UserFacts>),
    Token(Box<TokenFacts>),
}

impl Facts {
    /// With ACE off, Rancher counts as holding nothing.
    pub fn from_view(view: &View, key: &Key, on: bool) -> Self {
        match key {
            Key::Debounce => Self::Debounce(DebounceFacts::from_view(view, on)),
            Key::User(name) => Self::User(UserFacts::from_view(view, name, on).into()),
            Key::Token(name) => Self::Token(TokenFacts::from_view(view, name, on).into()),
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        match self {
            Self::Debounce(facts) => facts.reread_downstream(clusters).await,
            Self::User(facts) => facts.reread_downstream(clusters).await,
            Self::Token(facts) => facts.reread_downstream(clusters).await,
        }
    }

    pub async fn reread_management(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        match self {
            Self::Debounce(facts) => facts.reread_management(clusters).await,
            Self::User(facts) => facts.reread_management(clusters).await,
            Self::Token(facts) => facts.reread_management(clusters).await,
        }
    }

    /// Changes when what Rancher wants downstream does. `None` if it wants nothing.
    pub fn fingerprint(&self) -> Option<u64> {
        match self {
            Self::Debounce(facts) => facts.fingerprint(),
            Self::User(facts) => facts.fingerprint(),
            Self::Token(facts) => facts.fingerprint(),
        }
    }

    /// Reads from Rancher only to check a hash that someone else has salted.
    pub async fn plan(&self, clusters: &Clusters, notes: &mut Notes) -> Result<Plan, SyncError> {
        Ok(match self {
            Self::Debounce(facts) => facts.plan(),
            Self::User(facts) => facts.plan(notes),
            Self::Token(facts) => facts.plan(facts.stored_hash_is_right(clusters, notes).await?),
        })
    }
}

fn fingerprint(wanted: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    wanted.hash(&mut hasher);
    hasher.finish()
}

/// Null for a field that Rancher leaves out when it is empty.
fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
