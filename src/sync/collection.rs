//! The collections that are read, on either side.

use std::fmt;

use crate::{
    k8s::{CONFIG_MAPS, Resource, SECRETS},
    rancher::{
        CLUSTERS, RANCHER_ATTRIBUTES, RANCHER_TOKENS, RANCHER_USERS, SERVER_VERSION, SETTINGS, TokenKind,
        USER_MAX_AGE,
        ace::{TOKENS, USER_ATTRIBUTES},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Management,
    Downstream,
}

impl Side {
    pub fn label(self) -> &'static str {
        match self {
            Self::Management => "management",
            Self::Downstream => "downstream",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Collection {
    Clusters,
    Tokens,
    ExtTokens,
    Users,
    Attributes,
    /// The debounce `Setting`.
    Settings,
    MaxAge,
    Version,
    TokenCopies,
    Secrets,
    UserCopies,
    ConfigMaps,
}

impl Collection {
    pub fn side(self) -> Side {
        match self {
            Self::TokenCopies | Self::Secrets | Self::UserCopies | Self::ConfigMaps => Side::Downstream,
            _ => Side::Management,
        }
    }

    /// What is lost if it may not be read, for one that `sync` can do without. Older charts grant no right on these.
    pub fn cost_if_forbidden(self) -> Option<&'static str> {
        match self {
            Self::MaxAge => Some("using a token will not have Rancher refresh its user's groups"),
            Self::Version => Some(
                "new hashes go both in the token and in a Secret, and no token is repaired for a kube-api-auth that reads only the first",
            ),
            _ => None,
        }
    }

    pub fn resource(self) -> Resource {
        match self {
            Self::Clusters => CLUSTERS,
            Self::Tokens => RANCHER_TOKENS,
            Self::Users => RANCHER_USERS,
            Self::Attributes => RANCHER_ATTRIBUTES,
            Self::Settings | Self::MaxAge | Self::Version => SETTINGS,
            Self::ExtTokens | Self::Secrets => SECRETS,
            Self::TokenCopies => TOKENS,
            Self::UserCopies => USER_ATTRIBUTES,
            Self::ConfigMaps => CONFIG_MAPS,
        }
    }
}

impl From<TokenKind> for Collection {
    fn from(kind: TokenKind) -> Self {
        match kind {
            TokenKind::Classic => Self::Tokens,
            TokenKind::Ext => Self::ExtTokens,
        }
    }
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MaxAge => write!(f, "the Setting {USER_MAX_AGE}")?,
            Self::Version => write!(f, "the Setting {SERVER_VERSION}")?,
            _ => f.write_str(self.resource().plural)?,
        }
        write!(f, " in the {} cluster", self.side().label())
    }
}
