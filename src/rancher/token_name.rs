//! A token's name, as people paste it.

use std::{fmt, str::FromStr};

use super::{ace::Token, bearer::object_name};
use crate::util::names::is_dns_subdomain;

/// The length of a token's secret. A secret contains no `-`, whereas every name that Rancher or ace-proxy
/// generates does.
const SECRET_LENGTH: usize = 54;

/// A validated token name, which is safe to print and to put in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TokenName(String);

impl TokenName {
    pub fn of(token: &Token) -> Self {
        Self(token.name.as_str().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for TokenName {
    type Err = &'static str;

    /// Parses `NAME`, `ext/NAME` or a whole `NAME:SECRET`. The secret is discarded.
    fn from_str(pasted: &str) -> Result<Self, Self::Err> {
        let name = pasted.trim().split(':').next().unwrap_or_default();
        let name = object_name(name);
        if name.len() == SECRET_LENGTH && name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err("this looks like a token's secret: give its name, the part before the ':'");
        }
        if !is_dns_subdomain(name) {
            return Err(
                "give NAME, ext/NAME or NAME:SECRET; a name has lower-case letters, digits, '-' and '.'",
            );
        }
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for TokenName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

        #[test]
        fn only_the_name_of_a_pasted_token_is_kept(
            before in " ?(ext/)?", name in "[a-z]{1,9}([.-][a-z0-9]{1,9})?", after in "(:.*)?(\r?\n)?",
        ) {
            prop_assert_eq!(format!("{before}{name}{after}").parse(), Ok(TokenName(name)));
        }

        #[test]
        fn a_name_never_leaves_its_path_segment(text in "[a./?%#:]{0,8}") {
            if let Ok(TokenName(name)) = text.parse() {
                prop_assert!(name.starts_with('a') && !name.contains(['/', '?', '%', '#', ':']));
            }
        }
    }
}
