//! The empty Secret by which an installation says that it serves a cluster.
//!
//! What is mirrored bears the same labels whichever `sync` wrote it, so only this tells an installation what is its own to
//! remove. Before it removes anything, it *offers* the cluster to any other: it gives the Secret those labels. Every
//! release of `sync` deletes a Secret that bears them and is no token's, so if the Secret goes, another is at work there.

use serde_json::{Value, json};

use super::installation::InstallationName;
use crate::{
    rancher::{CLUSTER_LABEL, MANAGED_BY, SYNC},
    sync::{
        clusters::Clusters,
        collection::Collection::Secrets,
        copy::{Meta, Owner, SecretCopy},
        error::SyncError,
        key::Key,
        reader::Reader,
        step::Step,
        view::Downstream,
    },
};

const PREFIX: &str = "ace-proxy-sync.";
/// The value of the label `managed-by` while the cluster is served.
const FLEET: &str = "ace-proxy-fleet";

pub struct Registration<'a> {
    clusters: &'a Clusters,
    name: String,
}

impl<'a> Registration<'a> {
    pub fn new(clusters: &'a Clusters, installation: &InstallationName) -> Self {
        Self { name: format!("{PREFIX}{installation}.{}", clusters.id), clusters }
    }

    pub fn key(&self) -> Key {
        Key::Token(self.name.as_str().into())
    }

    pub async fn exists(&self) -> Result<bool, SyncError> {
        Ok(self.clusters.get::<SecretCopy>(&self.name).await?.is_some())
    }

    pub fn is_in(&self, downstream: &Downstream) -> bool {
        downstream.secrets.get(&self.name).is_some()
    }

    /// Whether it is there, and not on offer.
    pub fn stands_in(&self, downstream: &Downstream) -> bool {
        downstream.secrets.get(&self.name).is_some_and(|copy| stands(&copy.meta))
    }

    /// Whether another installation says that it serves the cluster, even if it is not running.
    pub fn has_rival_in(&self, downstream: &Downstream) -> bool {
        let suffix = format!(".{}", self.clusters.id);
        let is_anothers =
            |name: &str| name != self.name && name.starts_with(PREFIX) && name.ends_with(&suffix);
        downstream.secrets.iter().any(|(name, copy)| is_anothers(name) && stands(&copy.meta))
    }

    /// Creates it, or takes back its offer.
    pub async fn stand(&self) -> Result<(), SyncError> {
        self.label(true, json!({MANAGED_BY: FLEET, CLUSTER_LABEL: null})).await
    }

    pub async fn offer(&self) -> Result<(), SyncError> {
        self.label(false, json!({MANAGED_BY: SYNC, CLUSTER_LABEL: self.clusters.id.as_str()})).await
    }

    async fn label(&self, is_to_stand: bool, labels: Value) -> Result<(), SyncError> {
        let copy = self.clusters.get::<SecretCopy>(&self.name).await?;
        if copy.as_ref().is_none_or(|copy| stands(&copy.meta) != is_to_stand) {
            let meta = copy.as_ref().map(|copy| &copy.meta);
            self.clusters.write(&Step::label(Secrets, &self.name, meta, labels)).await?;
        }
        Ok(())
    }

    /// Deletes it, unless another replica has taken back the offer.
    pub async fn delete(&self) -> Result<(), SyncError> {
        let copy = self.clusters.get::<SecretCopy>(&self.name).await?;
        if let Some(step) = copy.and_then(|copy| Step::delete(Secrets, &self.name, &copy.meta)) {
            self.clusters.write(&step).await?;
        }
        Ok(())
    }
}

fn stands(meta: &Meta) -> bool {
    meta.owner != Owner::Sync
}
