//! The collections that are read, on either side.

use std::fmt;

use http::StatusCode;

use crate::{
    k8s::{ApiError, CONFIG_MAPS, Resource, SECRETS},
    rancher::{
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

    /// Whether only the directory depends on it. Nothing that goes wrong with it makes `sync` unready.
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

    /// Whether `error` only says that this is not to be had, and `sync` can do without it.
    pub fn is_withheld_by(self, error: &ApiError) -> bool {
        let is_absent =
            (self.is_of_directory() || self == Self::Providers) && error.is(StatusCode::NOT_FOUND);
        self.cost_if_withheld().is_some() && (error.is(StatusCode::FORBIDDEN) || is_absent)
    }

    /// What is lost if it may not be read, for one that `sync` can do without. Older charts grant no right on these.
    pub fn cost_if_withheld(self) -> Option<&'static str> {
        match self {
            Self::MaxAge => Some("using a token will not have Rancher refresh its user's groups"),
            Self::Version => Some(
                "new hashes go both in the token and in a Secret, and no token is repaired for a kube-api-auth that reads only the first",
            ),
            Self::Providers => Some(
                "the tokens of an auth provider that is disabled go on working, and the directory for sign-in gains nobody",
            ),
            Self::People | Self::Access => Some("the directory for sign-in is not mirrored"),
            _ if self.is_of_directory() => {
                Some("the directory for sign-in gains nobody, and follows no change of role or access mode")
            }
            _ => None,
        }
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
