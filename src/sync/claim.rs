//! Whether `sync` may take on a key, given the signs of a [`WrongCluster`].

use super::{
    clusters::Clusters,
    copy::{Meta, Owner},
    evidence::Verdict,
    key::Key,
    view::Downstream,
    wrong_cluster::WrongCluster,
};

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
