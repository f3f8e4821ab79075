//! Planning the ConfigMap that sets how often a user's groups are refreshed.

use std::sync::Arc;

use super::outcome::{Plan, fingerprint};
use crate::{
    resources::rancher::{
        Setting, USER_MAX_AGE,
        ace::{DEBOUNCE_NAME, Debounce},
    },
    sync::{
        clusters::Clusters,
        collection::Collection::ConfigMaps,
        copy::{Manager, SettingCopy},
        error::SyncError,
        reader::Reader,
        record::MaxAge,
        step::Step,
        view::View,
    },
};

pub struct DebounceFacts {
    wanted: Option<Debounce>,
    copy: Option<Arc<SettingCopy>>,
}

impl DebounceFacts {
    pub fn from_view(view: &View, on: bool) -> Self {
        Self {
            wanted: wanted(view.rancher.settings.get(DEBOUNCE_NAME), view.rancher.max_age.get(USER_MAX_AGE))
                .filter(|_| on),
            copy: view.downstream.settings.get(DEBOUNCE_NAME),
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        self.copy = clusters.get(DEBOUNCE_NAME).await?;
        Ok(())
    }

    pub async fn reread_management(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        self.wanted = wanted(clusters.get(DEBOUNCE_NAME).await?, clusters.get(USER_MAX_AGE).await?);
        Ok(())
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.wanted.as_ref().map(fingerprint)
    }

    pub fn plan(&self) -> Plan {
        let step = match (&self.wanted, &self.copy) {
            (None, None) => None,
            (None, Some(copy)) => Step::delete(ConfigMaps, DEBOUNCE_NAME, &copy.meta),
            (Some(wanted), None) => Some(Step::create(ConfigMaps, DEBOUNCE_NAME, wanted.encode())),
            (Some(_), Some(copy)) if !matches!(copy.meta.owner, Manager::Sync | Manager::Nobody) => None,
            (Some(wanted), Some(copy)) => {
                let fields = (copy.debounce != *wanted).then(|| wanted.encode());
                Step::amend(ConfigMaps, DEBOUNCE_NAME, &copy.meta, fields)
            }
        };
        // Rancher's own mirror never writes this ConfigMap, so its absence does not mean that the mirror is
        // stalled.
        Plan { steps: Vec::from_iter(step.map(|step| step.cosmetic(true))), ..Plan::default() }
    }
}

/// Returns the debounce to mirror. No Rancher release defines the `Setting` that its mirror reads, so the
/// fallback is the maximum age that Rancher's own proxy uses.
fn wanted(setting: Option<Arc<Setting>>, max_age: Option<Arc<MaxAge>>) -> Option<Debounce> {
    setting.map(|setting| Debounce(setting.value.clone())).or_else(|| max_age?.0.clone())
}
