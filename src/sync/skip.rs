//! The reasons why a token is not mirrored, with a remedy for each.

use crate::resources::rancher::{GET_SCOPED_TOKEN, Unusable};

/// The message about tokens from Rancher's mirror that are kept because no shared token was found.
pub const UNPROVEN: &str = "cannot verify that this is the cluster that Rancher knows under this id, because the two have no token in common. Check the management kubeconfig and the cluster id; if both are correct, remove each copy with `ace-proxy token revoke NAME`";

/// The message about a user whose tokens may be mirrored, but authenticate with the downstream copy's groups.
pub const USER_DIFFERS: &str = "the ClusterUserAttribute differs from Rancher, and is not written because a token \
    from `ace-proxy token create` needs it or it has another owner";
pub const USER_DIFFERS_REMEDY: &str = "revoke the user's local tokens, expired ones too (`ace-proxy token list`), \
    or delete that ClusterUserAttribute if it has another owner";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Skip {
    #[error(transparent)]
    Unusable(Unusable),
    #[error("its user does not exist in Rancher, or is being deleted")]
    NoUser,
    #[error("its user's UserAttribute is damaged in Rancher")]
    DamagedAttribute,
    #[error("an unrelated token downstream has its name")]
    TokenInTheWay,
    #[error("an unrelated Secret downstream has its name")]
    SecretInTheWay,
    #[error(
        "its user's ClusterUserAttribute belongs to `ace-proxy token create` or to another owner, \
         and grants more than Rancher does"
    )]
    UserInTheWay,
    #[error("a Token and an ext/ token share the name, and only the older one is mirrored")]
    Duplicate,
    #[error(
        "Rancher's mirror wrote a token of this name with another secret, and the cluster cannot be verified because it has no token in common with Rancher"
    )]
    Unproven,
    #[error("Rancher has no UserAttribute for the user, and its own mirror keeps no copy of such a user")]
    NoAttribute,
}

impl Skip {
    pub const REASONS: [&str; 6] =
        ["old_hash", "damaged", "no_user", "name_taken", "user_taken", "duplicate"];

    /// Returns the label for the metrics, which is one of [`Self::REASONS`].
    pub fn reason(self) -> &'static str {
        match self {
            Self::Unusable(Unusable::OldHash) => "old_hash",
            Self::Unusable(Unusable::Damaged(_)) | Self::DamagedAttribute => "damaged",
            Self::NoUser | Self::NoAttribute => "no_user",
            Self::TokenInTheWay | Self::SecretInTheWay | Self::Unproven => "name_taken",
            Self::UserInTheWay => "user_taken",
            Self::Duplicate => "duplicate",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Unusable(_) | Self::TokenInTheWay | Self::SecretInTheWay | Self::Duplicate => {
                GET_SCOPED_TOKEN
            }
            Self::NoUser => "use a token of a user who exists",
            Self::Unproven => {
                "check --cluster-id and --management-kubeconfig; if they are right, `ace-proxy token revoke` the old copy"
            }
            Self::DamagedAttribute | Self::NoAttribute => {
                "have the user log in to Rancher, which writes the UserAttribute"
            }
            Self::UserInTheWay => USER_DIFFERS_REMEDY,
        }
    }
}
