//! What is reconciled as one.

use std::fmt;

/// A token, a user or the setting. Users sort first, so that a new token finds its user in place.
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
