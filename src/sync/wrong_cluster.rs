//! Signs that the downstream cluster is not the one that `--cluster-id` names.
//!
//! Mirroring would then let in people who have a token only for some other cluster. So while there is such a
//! sign, nothing new is mirrored. What is already ours is still kept up, so that revocations go on.

use crate::rancher::CLUSTER_LABEL;

use super::{
    clusters::Clusters,
    copy::{Meta, Owner},
    evidence::Verdict,
    key::Key,
    view::Downstream,
};
use crate::{config::Namespace, rancher::ClusterId};

/// What shows that the downstream cluster is another.
#[derive(Debug, thiserror::Error)]
pub enum WrongCluster {
    #[error(
        "the downstream cluster holds what `sync` mirrored for cluster {other}, so nothing new is mirrored for {id}: \
         check --cluster-id and the downstream kubeconfig. To move it to {id} on purpose, stop the other `sync` and run \
         `kubectl -n {namespace} delete clusterauthtokens,clusteruserattributes,secrets,configmaps -l {CLUSTER_LABEL}={other}`"
    )]
    Labelled { id: ClusterId, other: Box<str>, namespace: Namespace },
    #[error(
        "Rancher's mirror wrote the downstream token {token} for cluster {other}, so nothing new is mirrored for {id}: \
         check --cluster-id and the downstream kubeconfig. To move it to {id} on purpose, run \
         `kubectl -n {namespace} delete clusterauthtokens -l cattle.io/creator=norman`"
    )]
    Mirrored { id: ClusterId, other: Box<str>, namespace: Namespace, token: Box<str> },
}

impl Downstream {
    pub fn wrong_cluster(&self, clusters: &Clusters) -> Option<WrongCluster> {
        let id = || clusters.id.clone();
        let namespace = || clusters.downstream.namespace.clone();
        if let Some(other) = self.other_label() {
            return Some(WrongCluster::Labelled { id: id(), other: other.into(), namespace: namespace() });
        }
        let (token, other) = self.evidence.token_of_another(|token| self.tokens.get(token).is_some())?;
        Some(WrongCluster::Mirrored { id: id(), other, namespace: namespace(), token })
    }

    /// Whether `key` may be worked on: it is ours already, or a search has found nothing against the id.
    pub fn may_claim(&self, key: &Key, clusters: &Clusters) -> bool {
        let is_ours = |meta: &Meta| meta.owner == Owner::Sync;
        let is_claimed = match key {
            Key::Token(name) => {
                self.tokens.get(name).is_some_and(|copy| is_ours(&copy.meta))
                    || self.secrets.get(name).is_some_and(|copy| is_ours(&copy.meta))
            }
            Key::User(name) => self.users.get(name).is_some_and(|copy| is_ours(&copy.meta)),
            Key::Debounce => self.settings.iter().any(|(_, copy)| is_ours(&copy.meta)),
        };
        is_claimed
            || self.evidence.verdict() != Verdict::NotSearched && self.wrong_cluster(clusters).is_none()
    }

    /// The id of another cluster, if a copy is labelled with one.
    fn other_label(&self) -> Option<&str> {
        let labels = [
            self.tokens.other_cluster(),
            self.secrets.other_cluster(),
            self.users.other_cluster(),
            self.settings.other_cluster(),
        ];
        labels.into_iter().flatten().next()
    }
}
