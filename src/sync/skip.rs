//! Why a token of this cluster is not mirrored.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Skip {
    #[error("Rancher keeps only an old kind of hash for it ($1 or $2), and only $3 is mirrored")]
    OldHash,
    #[error("it is damaged in Rancher: {0}")]
    Damaged(&'static str),
    #[error("its user does not exist in Rancher, or is being deleted")]
    NoUser,
    #[error("its user has no UserAttribute in Rancher")]
    NoAttribute,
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
}

impl Skip {
    pub const REASONS: [&str; 6] =
        ["old_hash", "damaged", "no_user", "name_taken", "user_taken", "duplicate"];

    /// The metric's label: one of [`Self::REASONS`].
    pub fn reason(self) -> &'static str {
        match self {
            Self::OldHash => "old_hash",
            Self::Damaged(_) | Self::DamagedAttribute => "damaged",
            Self::NoUser | Self::NoAttribute => "no_user",
            Self::TokenInTheWay | Self::SecretInTheWay => "name_taken",
            Self::UserInTheWay => "user_taken",
            Self::Duplicate => "duplicate",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::OldHash
            | Self::Damaged(_)
            | Self::TokenInTheWay
            | Self::SecretInTheWay
            | Self::Duplicate => {
                "download a new kubeconfig from Rancher, or create a new API key scoped to this cluster"
            }
            Self::NoUser => "use a token of a user who exists",
            Self::NoAttribute | Self::DamagedAttribute => {
                "have the user log in to Rancher, which writes the UserAttribute"
            }
            Self::UserInTheWay => {
                "revoke the user's local tokens (`ace-proxy token list`), and delete that ClusterUserAttribute \
                 if it remains"
            }
        }
    }
}
