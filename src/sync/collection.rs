//! The collections that are read, on either side.

use std::fmt;

use crate::{
    k8s::{CONFIG_MAPS, Resource, SECRETS},
    rancher::{
        CLUSTERS, RANCHER_ATTRIBUTES, RANCHER_TOKENS, RANCHER_USERS, SETTINGS, TokenKind,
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
    Settings,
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

    pub fn resource(self) -> Resource {
        match self {
            Self::Clusters => CLUSTERS,
            Self::Tokens => RANCHER_TOKENS,
            Self::Users => RANCHER_USERS,
            Self::Attributes => RANCHER_ATTRIBUTES,
            Self::Settings => SETTINGS,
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
        write!(f, "{} in the {} cluster", self.resource().plural, self.side().label())
    }
}
