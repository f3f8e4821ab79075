//! What an installation is to do about one cluster.

use crate::{
    rancher::{ClusterId, Switch},
    sync::{
        collection::Collection, error::SyncError, management::Management, reader::Reader, view::RancherView,
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    Served,
    /// It is selected, and ACE is off.
    Off,
    /// The selector does not match it.
    Unselected,
    /// Rancher no longer has it, or is deleting it.
    Gone,
}

impl Position {
    pub const ALL: [Self; 4] = [Self::Served, Self::Off, Self::Unselected, Self::Gone];

    pub fn label(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Off => "off",
            Self::Unselected => "unselected",
            Self::Gone => "gone",
        }
    }

    /// The position by the view; `None` until the clusters have been listed.
    pub(super) fn in_view(
        management: &Management,
        rancher: &RancherView,
        id: &ClusterId,
        always: bool,
    ) -> Option<Self> {
        let has_selector = management.selector().is_some();
        if !rancher.clusters.is_listed() || has_selector && !rancher.selected.is_listed() {
            return None;
        }
        let is_selected = !has_selector || rancher.selected.get(id.as_str()).is_some();
        Some(Self::of(rancher.clusters.get(id.as_str()).map(|switch| *switch), is_selected, always))
    }

    /// Checks with Rancher that this is the position now. Another replica may have acted on news that the view lacks.
    pub(super) async fn confirm(
        self,
        management: &Management,
        id: &ClusterId,
        always: bool,
    ) -> Result<(), SyncError> {
        let switch = management.get::<Switch>(id.as_str()).await?.map(|switch| *switch);
        let is_selected = management.selector().is_none() || {
            let matching = management.api(Collection::Selected).only(id.as_str()).sample(1).await;
            !matching.map_err(|error| management.failed_read(Collection::Selected, error))?.is_empty()
        };
        (Self::of(switch, is_selected, always) == self).then_some(()).ok_or(SyncError::Outdated)
    }

    fn of(switch: Option<Switch>, is_selected: bool, always: bool) -> Self {
        match switch {
            None => Self::Gone,
            Some(_) if !is_selected => Self::Unselected,
            Some(switch) if always || switch.wants_mirror() => Self::Served,
            Some(_) => Self::Off,
        }
    }
}
