//! Detecting that the downstream cluster is not the one that the cluster id names.
//!
//! Mirroring into the wrong cluster would admit people who have a token only for another cluster. While there
//! is a sign of that, nothing new is mirrored. Objects that `sync` already manages are still updated, so that
//! revocations continue.

use crate::{
    common::config::Namespace,
    resources::rancher::{CLUSTER_LABEL, ClusterId},
};

/// A sign that the downstream cluster is a different cluster.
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
