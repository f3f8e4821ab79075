//! The Rancher `Setting`s that affect what is written to downstream clusters.

use super::api::live_fields;
use crate::{apiserver::client::Object, resources::rancher::ace::Debounce};

pub const SERVER_VERSION: &str = "server-version";
/// The setting for how old a user's groups may become before Rancher refreshes them.
pub const USER_MAX_AGE: &str = "auth-user-info-max-age-seconds";

/// A `Setting`'s value, or its default if it has no value.
#[derive(Debug, PartialEq, Hash)]
pub struct Setting {
    pub value: String,
}

impl Setting {
    /// Decodes a `Setting`. Returns `None` if it has neither a value nor a default.
    pub fn decode(object: &Object) -> Option<Self> {
        let fields = live_fields(object)?;
        let value = ["value", "default"]
            .into_iter()
            .filter_map(|key| fields[key].as_str())
            .find(|text| !text.is_empty());
        Some(Self { value: value?.into() })
    }

    /// Converts this maximum age to a debounce. A maximum age of 0 means "never refresh", but a debounce of 0
    /// would mean "always", so 0 gives `None`.
    pub fn as_debounce(&self) -> Option<Debounce> {
        let seconds = self.value.trim().parse::<u64>().ok().filter(|seconds| *seconds > 0)?;
        Some(Debounce(seconds.to_string()))
    }
}
