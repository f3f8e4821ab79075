//! The reasons why the directory refuses a sign-in, with a remedy for each.

use jiff::Timestamp;

use crate::{
    common::{
        identity::{Claims, IdentityError},
        refusal::{Reason, Refusal},
    },
    resources::rancher::messages::describe_user,
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error(
        "{name:?} is not a {kind} principal of {provider}, the only provider that this issuer speaks for"
    )]
    Foreign { kind: &'static str, name: Box<str>, provider: Box<str> },
    #[error("this cluster has no directory of Rancher's users, so {0:?} cannot be looked up")]
    NoDirectory(Box<str>),
    #[error(
        "the directory of Rancher's users expired at {0:.0}, because `ace-proxy sync` has not confirmed it for 30 days"
    )]
    Expired(Timestamp),
    #[error("Rancher demands the authentication context (acr) {required:?}, and the JWT has {}", found.as_deref().map_or("none".into(), |acr| format!("{acr:?}")))]
    WrongAcr { required: Box<str>, found: Option<Box<str>> },
    #[error("{0:?} is unknown here: no user in Rancher has that principal and a role in this cluster")]
    Unknown(Box<str>),
    #[error("{0:?} is ambiguous: several users in Rancher have that principal")]
    Ambiguous(Box<str>),
    #[error("the user {0} is disabled in Rancher")]
    Disabled(String),
    #[error("the auth provider {0} is not enabled in Rancher")]
    ProviderOff(Box<str>),
    #[error("the access mode of the auth provider {provider} does not let the user {user} log in to Rancher")]
    AccessMode { user: String, provider: Box<str> },
    #[error("the user {0} is no longer in any group that has a role in this cluster")]
    NotMember(String),
    #[error("the user's entry in the directory cannot be used: {0}")]
    Unusable(#[from] IdentityError),
}

impl Denial {
    /// Returns the denial for a user whom the directory admits, but whose `ClusterUserAttribute` is disabled.
    pub fn disabled(claims: &Claims) -> Self {
        Self::Disabled(describe_user(claims.user().as_str(), claims.login_name()))
    }

    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Foreign { .. } => {
                "an administrator must correct the issuer's claimMappings, or its provider"
            }
            Self::NoDirectory(_) | Self::Expired(_) => {
                "an administrator must run `ace-proxy sync` for this cluster, with ACE on"
            }
            Self::WrongAcr { .. } => {
                "sign in again as you would at Rancher, for example with your second factor; an administrator can \
                 make that the default for this client at the provider"
            }
            Self::Unknown(_) => {
                "log in to Rancher once, and ask to be made a member of this cluster or a project in it"
            }
            Self::Ambiguous(_) => "an administrator must delete the duplicate user in Rancher",
            Self::Disabled(_) => "an administrator can activate the user there",
            Self::ProviderOff(_) => {
                "an administrator must enable it, or correct authentication.rancherIssuers"
            }
            Self::AccessMode { .. } => {
                "an administrator can add the user, or a group, to its authorized users"
            }
            Self::NotMember(_) => "ask to be put back in such a group, and sign in again",
            Self::Unusable(_) => "an administrator must rename that group",
        }
    }

    #[cold]
    pub fn to_refusal(&self) -> Refusal {
        let reason = match self {
            Self::Foreign { .. } => Reason::BadIdentity,
            Self::NoDirectory(_) => Reason::NoDirectory,
            Self::Expired(_) => Reason::DirectoryExpired,
            Self::WrongAcr { .. } => Reason::WrongAcr,
            Self::Unknown(_) => Reason::UnknownPrincipal,
            Self::Ambiguous(_) => Reason::AmbiguousPrincipal,
            Self::Disabled(_) => Reason::UserDisabled,
            Self::ProviderOff(_) | Self::AccessMode { .. } => Reason::AccessMode,
            Self::NotMember(_) => Reason::NotMember,
            Self::Unusable(_) => Reason::MalformedRecord,
        };
        Refusal::new(reason, format!("{self}; {}", self.remedy()))
    }
}
