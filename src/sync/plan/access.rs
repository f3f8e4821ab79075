//! Planning the directory's `AceAccess`, and the write rule for all objects of the directory.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::outcome::{Plan, fingerprint};
use crate::{
    resources::rancher::directory::{ACCESS_NAME, Access},
    sync::{
        clusters::Clusters,
        collection::Collection,
        copy::DirectoryCopy,
        error::{Outcome, SyncError},
        reader::Reader,
        step::Step,
        view::View,
    },
};

pub struct AccessFacts {
    wants_directory: bool,
    /// The wanted rules, or `None` if no directory is wanted or the memberships have not been listed.
    wanted: Option<Access>,
    copy: Option<Arc<DirectoryCopy<Access>>>,
}

impl AccessFacts {
    pub fn from_view(view: &View, on: bool) -> Self {
        let wants_directory = view.wants_directory(on);
        let memberships = &view.rancher.memberships;
        Self {
            wants_directory,
            wanted: (wants_directory && memberships.is_available())
                .then(|| memberships.access(view.id, view.rancher.server_version())),
            copy: view.downstream.access.get(ACCESS_NAME),
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        self.copy = clusters.get(ACCESS_NAME).await?;
        Ok(())
    }

    pub async fn reread_management(&self, clusters: &Clusters) -> Result<Outcome, SyncError> {
        let Some(viewed) = &self.wanted else { return Ok(Outcome::Done(())) };
        let memberships = clusters.management.recent_memberships().await?;
        let is_confirmed = memberships.access(&clusters.id, viewed.login.rancher_version.clone()) == *viewed;
        Ok(Outcome::stale_unless(is_confirmed))
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.wanted.as_ref().map(fingerprint)
    }

    pub fn plan(&self) -> Plan {
        if self.wants_directory && self.wanted.is_none() {
            return Plan::default();
        }
        let copy = self.copy.as_deref();
        let stored = copy.and_then(|copy| copy.spec.as_ref());
        let fields = |access: &Access| {
            let mut fields = access.encode();
            // A merge patch removes only the keys that it sets to null.
            for provider in stored.iter().flat_map(|stored| stored.providers.keys()) {
                if !access.providers.contains_key(provider) {
                    fields["spec"]["providers"][&**provider] = Value::Null;
                }
            }
            fields
        };
        // A new directory gets a timestamp immediately, so that it expires even if it is never completed.
        let synced_at = stored.map_or(Some(Timestamp::now()), |stored| stored.synced_at);
        let wanted = self.wanted.clone().map(|wanted| Access { synced_at, ..wanted });
        let step =
            directory_step(Collection::Access, ACCESS_NAME, wanted, copy, self.wants_directory, fields);
        Plan { steps: Vec::from_iter(step), ..Plan::default() }
    }
}

/// Returns the write that makes `copy` equal to `wanted`. Only `sync` uses these kinds, so while the
/// directory `is_on`, an object from any other writer is adopted or deleted.
pub(super) fn directory_step<T: PartialEq>(
    collection: Collection,
    name: &str,
    wanted: Option<T>,
    copy: Option<&DirectoryCopy<T>>,
    is_on: bool,
    fields: impl Fn(&T) -> Value,
) -> Option<Step> {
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
