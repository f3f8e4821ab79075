//! The `Setting`s that say what this Rancher expects downstream.

use super::api::live_fields;
use crate::{k8s::Object, rancher::ace::Debounce};

pub const SERVER_VERSION: &str = "server-version";
/// How old a user's groups may get before Rancher's own proxy has them refreshed.
pub const USER_MAX_AGE: &str = "auth-user-info-max-age-seconds";

/// A `Setting`'s value, or else its default.
#[derive(Debug, PartialEq, Hash)]
pub struct Setting {
    pub value: String,
}

impl Setting {
    /// Decodes a `Setting`. `None` if it has neither a value nor a default.
    pub fn decode(object: &Object) -> Option<Self> {
        let fields = live_fields(object)?;
        let value = ["value", "default"]
            .into_iter()
            .filter_map(|key| fields[key].as_str())
            .find(|text| !text.is_empty());
        Some(Self { value: value?.into() })
    }

    /// The debounce for this maximum age. There 0 means never, and in a debounce it would mean always.
    pub fn as_debounce(&self) -> Option<Debounce> {
        let seconds = self.value.trim().parse::<u64>().ok().filter(|seconds| *seconds > 0)?;
        Some(Debounce(seconds.to_string()))
    }
}
