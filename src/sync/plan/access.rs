//! The directory's rules, and how any object of the directory is written.

use std::sync::Arc;

use serde_json::{Value, json};

use super::outcome::{Plan, fingerprint};
use crate::{
    rancher::directory::{ACCESS_NAME, Access},
    sync::{
        clusters::Clusters, collection::Collection, copy::DirectoryCopy, error::SyncError, reader::Reader,
        step::Step, view::View,
    },
};

pub struct AccessFacts {
    wants_directory: bool,
    /// `None` too if the memberships cannot be read.
    wanted: Option<Access>,
    copy: Option<Arc<DirectoryCopy<Access>>>,
}

impl AccessFacts {
    pub fn from_view(view: &View, on: bool) -> Self {
        let wants_directory = view.wants_directory(on);
        let memberships = &view.rancher.memberships;
        Self {
            wants_directory,
            wanted: (wants_directory && memberships.is_available()).then(|| memberships.access(view.id)),
            copy: view.downstream.access.get(ACCESS_NAME),
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        self.copy = clusters.get(ACCESS_NAME).await?;
        Ok(())
    }

    pub async fn reread_management(&self, clusters: &Clusters) -> Result<(), SyncError> {
        let Some(viewed) = &self.wanted else { return Ok(()) };
        let is_confirmed = clusters.management.recent_memberships().await?.access(&clusters.id) == *viewed;
        is_confirmed.then_some(()).ok_or(SyncError::Outdated)
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.wanted.as_ref().map(fingerprint)
    }

    pub fn plan(&self) -> Plan {
        if self.wants_directory && self.wanted.is_none() {
            return Plan::default();
        }
        let copy = self.copy.as_deref();
        let spec = |access: &Access| {
            let mut spec = json!(access);
            // A merge patch removes only what it names.
            for provider in
                copy.and_then(|copy| copy.spec.as_ref()).iter().flat_map(|stored| stored.providers.keys())
            {
                if !access.providers.contains_key(provider) {
                    spec["providers"][&**provider] = Value::Null;
                }
            }
            spec
        };
        let step = directory_step(
            Collection::Access,
            ACCESS_NAME,
            self.wanted.clone(),
            copy,
            self.wants_directory,
            spec,
        );
        Plan { steps: Vec::from_iter(step), ..Plan::default() }
    }
}

/// The write that makes `copy` what is `wanted`. These kinds are `sync`'s alone, so while the directory `is_on`, an object
/// that somebody else made is taken over or deleted.
pub(super) fn directory_step<T: PartialEq>(
    collection: Collection,
    name: &str,
    wanted: Option<T>,
    copy: Option<&DirectoryCopy<T>>,
    is_on: bool,
    spec: impl Fn(&T) -> Value,
) -> Option<Step> {
    let fields = |wanted: &T| json!({"spec": spec(wanted)});
    match (wanted, copy) {
        (None, None) => None,
        (Some(wanted), None) => Some(Step::create(collection, name, fields(&wanted))),
        (_, Some(copy)) if copy.meta.is_terminating || copy.meta.other_cluster.is_some() => None,
        (None, Some(copy)) if is_on => Step::delete_leftover(collection, name, &copy.meta),
        (None, Some(copy)) => Step::delete(collection, name, &copy.meta),
        (Some(wanted), Some(copy)) => {
            let changes = (copy.spec.as_ref() != Some(&wanted)).then(|| fields(&wanted));
            Step::amend(collection, name, &copy.meta, changes)
        }
    }
}
