//! The unit of reconciliation.

use std::fmt;

/// A set of objects that are reconciled together. Keys are processed in this order, so that a new token finds
/// its user in place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// The directory's rules.
    Access,
    Debounce,
    User(Box<str>),
    /// A `ClusterAuthToken` and its Secret.
    Token(Box<str>),
    /// A user's entry in the directory.
    Person(Box<str>),
}

impl Key {
    pub fn is_of_directory(&self) -> bool {
        matches!(self, Self::Access | Self::Person(_))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Access => f.write_str("the directory's rules"),
            Self::Person(name) => write!(f, "the directory's entry for {name}"),
            Self::Debounce => f.write_str("the debounce setting"),
            Self::User(name) => write!(f, "user {name}"),
            Self::Token(name) => write!(f, "token {name}"),
        }
    }
}
