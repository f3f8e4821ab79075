//! The `upstream.onlyGroups` setting, which limits the groups that are sent to the apiserver.

use regex::Regex;
use serde::Deserialize;

use crate::common::util::text::wildcards;

/// A list of patterns that match whole group names. In a pattern, `*` matches any text and no other character
/// is special. An empty list keeps every group, as no list does.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct GroupFilter(Option<Regex>);

impl GroupFilter {
    pub fn keeps(&self, group: &str) -> bool {
        self.0.as_ref().is_none_or(|patterns| patterns.is_match(group))
    }
}

impl TryFrom<Vec<String>> for GroupFilter {
    type Error = &'static str;

    fn try_from(patterns: Vec<String>) -> Result<Self, Self::Error> {
        if patterns.iter().any(|pattern| pattern.is_empty() || pattern.trim() != pattern) {
            return Err("a pattern is empty, or begins or ends with white space, as no group does");
        }
        if patterns.is_empty() {
            return Ok(Self(None));
        }
        wildcards(&patterns).map(Some).map(Self)
    }
}

impl PartialEq for GroupFilter {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Regex::as_str) == other.0.as_ref().map(Regex::as_str)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn filter(patterns: &[&str]) -> GroupFilter {
        patterns.iter().map(ToString::to_string).collect::<Vec<_>>().try_into().unwrap()
    }

    #[test]
    fn a_pattern_covers_a_whole_name_and_an_empty_list_keeps_every_group() {
        let groups =
            ["oidc_group://k8s-a", "oidc_group://k8s-", "oidc_group://not-k8s-a", "ops", "devops", "ops2"];
        let some = filter(&["*_group://k8s-*", "ops"]);
        assert_eq!(groups.map(|group| some.keeps(group)), [true, true, false, true, false, false]);
        assert!(groups.iter().all(|group| filter(&[]).keeps(group)));
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn only_the_star_is_special(pattern in r"[a.?|\\()\[\]+^$é]{1,8}", group in r"[a.?|\\()é]{1,8}") {
            prop_assert!(filter(&[&pattern]).keeps(&pattern));
            prop_assert_eq!(filter(&[&pattern]).keeps(&group), pattern == group);
        }
    }
}
