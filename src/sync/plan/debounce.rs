//! The setting that says how often a user's groups are due for a refresh.

use std::sync::Arc;

use super::outcome::{Plan, fingerprint};
use crate::{
    rancher::{
        Setting,
        ace::{DEBOUNCE_NAME, Debounce},
    },
    sync::{
        clusters::Clusters,
        collection::Collection::ConfigMaps,
        copy::{Owner, SettingCopy},
        error::SyncError,
        step::Step,
        view::View,
    },
};

pub struct DebounceFacts {
    setting: Option<Arc<Setting>>,
    copy: Option<Arc<SettingCopy>>,
}

impl DebounceFacts {
    pub fn from_view(view: &View, on: bool) -> Self {
        Self {
            setting: view.settings.get(DEBOUNCE_NAME).filter(|_| on),
            copy: view.downstream.settings.get(DEBOUNCE_NAME),
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        self.copy = clusters.get(DEBOUNCE_NAME).await?;
        Ok(())
    }

    pub async fn reread_management(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        self.setting = clusters.get(DEBOUNCE_NAME).await?;
        Ok(())
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.setting.as_ref().map(fingerprint)
    }

    pub fn plan(&self) -> Plan {
        let fields = |setting: &Setting| Debounce(setting.value.clone()).encode();
        let step = match (&self.setting, &self.copy) {
            (None, None) => None,
            (None, Some(copy)) => Step::delete(ConfigMaps, DEBOUNCE_NAME, &copy.meta),
            (Some(setting), None) => Some(Step::create(ConfigMaps, DEBOUNCE_NAME, fields(setting))),
            (Some(_), Some(copy)) if !matches!(copy.meta.owner, Owner::Sync | Owner::Nobody) => None,
            (Some(setting), Some(copy)) => {
                let fields = (copy.debounce.0 != setting.value).then(|| fields(setting));
                Step::amend(ConfigMaps, DEBOUNCE_NAME, &copy.meta, fields)
            }
        };
        Plan { steps: Vec::from_iter(step), ..Plan::default() }
    }
}
