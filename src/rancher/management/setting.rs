//! The `Setting`s that say what this Rancher expects downstream.

use super::api::live_fields;
use crate::{k8s::Object, rancher::ace::Debounce};

pub const SERVER_VERSION: &str = "server-version";
/// How old a user's groups may get before Rancher's own proxy has them refreshed.
pub const USER_MAX_AGE: &str = "auth-user-info-max-age-seconds";

const FIRST_WITH_SECRETS: (u32, u32) = (2, 13);

/// A `Setting`'s value, or else its default.
#[derive(Debug, PartialEq, Hash)]
pub struct Setting {
    pub value: String,
}

/// Where a token's hash must be for this Rancher's kube-api-auth to find it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HashLayout {
    /// In the token, up to 2.12. That kube-api-auth reads no Secret.
    Inline,
    Secret,
    /// The version is not known, so a new token gets what every version reads.
    Both,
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

    /// The layout for this `server-version`, such as `v2.12.3` or `v2.13-4f1c9a2-head`.
    pub fn as_layout(&self) -> HashLayout {
        let mut numbers =
            self.value.trim().trim_start_matches('v').split(['.', '-', '+']).map(str::parse::<u32>);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= FIRST_WITH_SECRETS => HashLayout::Secret,
            (Some(Ok(2)), Some(Ok(_))) => HashLayout::Inline,
            _ => HashLayout::Both,
        }
    }

    /// The debounce for this maximum age. There 0 means never, and in a debounce it would mean always.
    pub fn as_debounce(&self) -> Option<Debounce> {
        let seconds = self.value.trim().parse::<u64>().ok().filter(|seconds| *seconds > 0)?;
        Some(Debounce(seconds.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_development_build_gets_a_layout_that_every_version_reads() {
        for value in ["dev", "master-head", "v2", "4f1c9a2", "1.5-x"] {
            assert_eq!(Setting { value: value.into() }.as_layout(), HashLayout::Both, "{value}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

        #[test]
        fn versions_are_compared_as_numbers(minor in 0..200u32, rest in r"(\.[0-9]{1,2})?(-[a-z0-9.-]{1,9})?") {
            let layout = Setting { value: format!("v2.{minor}{rest}") }.as_layout();
            prop_assert_eq!(layout, if minor < 13 { HashLayout::Inline } else { HashLayout::Secret });
        }
    }
}
