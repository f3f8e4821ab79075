//! The collections that `sync` reads in either cluster.

use std::fmt;

use http::StatusCode;

use crate::{
    apiserver::client::{ApiError, CONFIG_MAPS, Resource, SECRETS},
    resources::rancher::{
        AUTH_CONFIGS, CLUSTER_BINDINGS, CLUSTERS, GLOBAL_BINDINGS, GLOBAL_ROLES, PROJECT_BINDINGS,
        PROVISIONED_CLUSTERS, RANCHER_ATTRIBUTES, RANCHER_TOKENS, RANCHER_USERS, SERVER_VERSION, SETTINGS,
        TokenKind, USER_MAX_AGE,
        ace::{TOKENS, USER_ATTRIBUTES},
        directory::{ACCESS, PEOPLE},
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
    /// The `Cluster`s that `--selector` matches.
    Selected,
    Provisioned,
    Tokens,
    ExtTokens,
    Users,
    Attributes,
    /// The debounce `Setting`.
    Settings,
    MaxAge,
    Version,
    ClusterBindings,
    ProjectBindings,
    GlobalBindings,
    GlobalRoles,
    Providers,
    TokenCopies,
    Secrets,
    UserCopies,
    ConfigMaps,
    People,
    Access,
}

impl Collection {
    pub fn side(self) -> Side {
        match self {
            Self::TokenCopies
            | Self::Secrets
            | Self::UserCopies
            | Self::ConfigMaps
            | Self::People
            | Self::Access => Side::Downstream,
            _ => Side::Management,
        }
    }

    /// Returns whether only the directory depends on the collection. A failure to read such a collection does
    /// not make `sync` unready.
    pub fn is_of_directory(self) -> bool {
        matches!(
            self,
            Self::ClusterBindings
                | Self::ProjectBindings
                | Self::GlobalBindings
                | Self::GlobalRoles
                | Self::People
                | Self::Access
        )
    }

    /// Returns whether `error` only means that the cluster does not have this optional resource.
    pub fn is_absent(self, error: &ApiError) -> bool {
        (self.is_of_directory() || self == Self::Providers) && error.is(StatusCode::NOT_FOUND)
    }

    pub fn resource(self) -> Resource {
        match self {
            Self::Clusters | Self::Selected => CLUSTERS,
            Self::Provisioned => PROVISIONED_CLUSTERS,
            Self::Tokens => RANCHER_TOKENS,
            Self::Users => RANCHER_USERS,
            Self::Attributes => RANCHER_ATTRIBUTES,
            Self::Settings | Self::MaxAge | Self::Version => SETTINGS,
            Self::ClusterBindings => CLUSTER_BINDINGS,
            Self::ProjectBindings => PROJECT_BINDINGS,
            Self::GlobalBindings => GLOBAL_BINDINGS,
            Self::GlobalRoles => GLOBAL_ROLES,
            Self::Providers => AUTH_CONFIGS,
            Self::ExtTokens | Self::Secrets => SECRETS,
            Self::TokenCopies => TOKENS,
            Self::UserCopies => USER_ATTRIBUTES,
            Self::ConfigMaps => CONFIG_MAPS,
            Self::People => PEOPLE,
            Self::Access => ACCESS,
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
            Self::Selected => f.write_str("the clusters that --selector matches")?,
            Self::Provisioned => f.write_str("clusters.provisioning.cattle.io")?,
            _ => f.write_str(self.resource().plural)?,
        }
        write!(f, " in the {} cluster", self.side().label())
    }
}
