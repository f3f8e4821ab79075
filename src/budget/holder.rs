//! Whom something is held for.

use std::{fmt, net::IpAddr};

use crate::{identity::Name, util::text::abridged};

/// A user or client that owns connections and streams, and that shares the limits with other owners.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    User(Name),
    /// A client that has no user name, such as an apiserver that calls the webhook.
    Address(IpAddr),
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user {}", abridged(name.as_str())),
            Self::Address(address) => write!(f, "address {address}"),
        }
    }
}
