//! Signs that the downstream cluster is not the one that `--cluster-id` names.
//!
//! Mirroring would then let in people who have a token only for some other cluster. So while there is such a
//! sign, nothing new is mirrored. What is already ours is still kept up, so that revocations go on.

use crate::{
    config::Namespace,
    rancher::{CLUSTER_LABEL, ClusterId},
};

/// What shows that the downstream cluster is another.
#[derive(Debug, thiserror::Error)]
pub enum WrongCluster {
    #[error(
        "the downstream cluster holds what `sync` mirrored for cluster {other}, so nothing new is mirrored for {id}: \
         check --cluster-id and the downstream kubeconfig. To move it to {id} on purpose, stop the other `sync` and run \
         `kubectl -n {namespace} delete clusterauthtokens,clusteruserattributes,secrets,configmaps{more_kinds} -l {CLUSTER_LABEL}={other}`"
    )]
    Labelled { id: ClusterId, other: Box<str>, namespace: Namespace, more_kinds: &'static str },
    #[error(
        "Rancher's mirror wrote the downstream token {token} for cluster {other}, so nothing new is mirrored for {id}: \
         check --cluster-id and the downstream kubeconfig. To move it to {id} on purpose, run \
         `kubectl -n {namespace} delete clusterauthtokens -l cattle.io/creator=norman`"
    )]
    Mirrored { id: ClusterId, other: Box<str>, namespace: Namespace, token: Box<str> },
}
