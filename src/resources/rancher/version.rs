//! Rancher's version, and the behaviour that depends on it.

use serde::{Deserialize, Serialize};

/// A major, minor and patch number.
pub type Release = (u32, u32, u32);

const FIRST_WITH_SECRETS: Release = (2, 13, 0);

/// The `server-version` Setting, such as `v2.12.3` or `v2.13-4f1c9a2-head`.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RancherVersion(pub String);

/// The place where this Rancher version's kube-api-auth looks for a token's hash.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HashLayout {
    /// In the token itself. Up to Rancher 2.12, kube-api-auth reads no Secret.
    Inline,
    Secret,
    /// In both places, because the version is unknown.
    Both,
}

impl RancherVersion {
    /// Returns the release number, or `None` for a development build.
    pub fn release(&self) -> Option<Release> {
        let numbers = self.0.trim().trim_start_matches('v').split(['-', '+']).next()?;
        let mut numbers = numbers.split('.').map(|number| number.parse().ok());
        let release = (numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0));
        Some(release).filter(|(major, ..)| *major >= 2)
    }

    pub fn hash_layout(&self) -> HashLayout {
        match self.release() {
            Some(release) if release >= FIRST_WITH_SECRETS => HashLayout::Secret,
            Some(_) => HashLayout::Inline,
            None => HashLayout::Both,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_development_build_gets_a_layout_that_every_version_reads() {
        for value in ["", "dev", "master-head", "v2", "4f1c9a2", "1.5-x"] {
            assert_eq!(RancherVersion(value.into()).hash_layout(), HashLayout::Both, "{value}");
        }
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn versions_are_compared_as_numbers(minor in 0..200u32, rest in r"(\.[0-9]{1,2})?(-[a-z0-9.-]{1,9})?") {
            let layout = RancherVersion(format!("v2.{minor}{rest}")).hash_layout();
            prop_assert_eq!(layout, if minor < 13 { HashLayout::Inline } else { HashLayout::Secret });
        }
    }
}
