//! Whether `sync` may take on a key, given the signs of a [`WrongCluster`].

use super::{
    cluster_match::SearchResult, clusters::Clusters, key::Key, view::Downstream, wrong_cluster::WrongCluster,
};
use crate::resources::rancher::{ace::DEBOUNCE_NAME, directory::ACCESS_NAME};

impl Downstream {
    pub fn wrong_cluster(&self, clusters: &Clusters) -> Option<WrongCluster> {
        let id = || clusters.id.clone();
        let namespace = || clusters.downstream.namespace.clone();
        if let Some(other) = self.other_label() {
            // kubectl fails on a kind that the cluster does not have, so the suggested command names these
            // kinds only if they exist.
            let has_directory = self.people.len() + self.access.len() > 0;
            let more_kinds = if has_directory { ",aceusers,aceaccesses" } else { "" };
            return Some(WrongCluster::Labelled {
                id: id(),
                other: other.into(),
                namespace: namespace(),
                more_kinds,
            });
        }
        let (token, other) = self.shared_token.token_of_another(|token| self.tokens.get(token).is_some())?;
        Some(WrongCluster::Mirrored { id: id(), other, namespace: namespace(), token })
    }

    /// Returns whether `key` may be reconciled: either `sync` already manages its objects, or the cluster's
    /// id has been checked.
    pub fn may_claim(&self, key: &Key, clusters: &Clusters) -> bool {
        let is_claimed = match key {
            Key::Token(name) => self.tokens.is_ours(name) || self.secrets.is_ours(name),
            Key::User(name) => self.users.is_ours(name),
            Key::Debounce => self.settings.is_ours(DEBOUNCE_NAME),
            Key::Person(name) => self.people.is_ours(name),
            Key::Access => self.access.is_ours(ACCESS_NAME),
        };
        is_claimed || self.is_plausible(clusters)
    }

    /// Returns whether the search for a shared token has run and nothing contradicts the cluster's id.
    pub fn is_plausible(&self, clusters: &Clusters) -> bool {
        self.shared_token.result() != SearchResult::NotSearched && self.wrong_cluster(clusters).is_none()
    }

    /// Returns the id of another cluster, if a mirrored object is labelled with one.
    fn other_label(&self) -> Option<&str> {
        let labels = [
            self.tokens.other_cluster(),
            self.secrets.other_cluster(),
            self.users.other_cluster(),
            self.settings.other_cluster(),
            self.people.other_cluster(),
            self.access.other_cluster(),
        ];
        labels.into_iter().flatten().next()
    }
}
