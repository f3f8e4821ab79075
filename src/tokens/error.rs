//! The errors of `token create`.

use crate::{
    config::Namespace,
    identity::IdentityError,
    k8s::{ApiError, InstallError},
    rancher::ace::Fault,
};

#[derive(Debug, thiserror::Error)]
pub enum CreateError {
    #[error("{0}; if the proxy lists it there, add --allow-reserved with that name")]
    Reserved(IdentityError),
    #[error(
        "the user {user} exists with the groups {present:?}: leave out --group to keep them, or add --replace-groups to change them for all of the user's tokens"
    )]
    GroupsDiffer { user: String, present: Vec<String> },
    #[error(
        "the user {user} has the groups {present:?} from Rancher, and `ace-proxy sync` would undo any change: change them in Rancher, leave out --group and --replace-groups, or choose another --user"
    )]
    GroupsMirrored { user: String, present: Vec<String> },
    #[error("the user {0} is disabled, so a token would not work; enable its ClusterUserAttribute first")]
    UserDisabled(String),
    #[error("a token for {0} would not work: {1}")]
    UserUnusable(String, Fault),
    #[error(
        "the namespace {0} does not exist: run `kubectl create namespace {0}`, or name another with --namespace"
    )]
    NoNamespace(Namespace),
    #[error("cannot {0} the {1}: {2}")]
    Api(&'static str, &'static str, ApiError),
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error("{cause}; what was written could not be removed ({why}): run `ace-proxy token revoke {name}`")]
    LeftBehind { cause: Box<Self>, why: ApiError, name: String },
}
