//! The format of Rancher's bearer tokens and of their names.

use std::{fmt, str::FromStr};

use super::ace::Token;
use crate::common::util::names::is_dns_subdomain;

/// Returns the name of the object that stores a token, which for an `ext/` token lacks that prefix.
pub fn object_name(token_name: &str) -> &str {
    token_name.strip_prefix("ext/").unwrap_or(token_name)
}

/// A Rancher bearer token, `NAME:SECRET`. The type does not implement `Debug`, so that the secret cannot be
/// logged.
#[derive(Clone, Copy)]
pub struct Bearer<'a> {
    pub name: &'a str,
    pub secret: &'a str,
}

impl<'a> Bearer<'a> {
    /// Splits a token, or returns `None` if `token` is not in Rancher's format.
    pub fn parse(token: &'a str) -> Option<Self> {
        let (name, secret) = token.split_once(':')?;
        Some(Self { name: object_name(name), secret })
    }
}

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
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn a_bearer_splits_at_its_first_colon(prefix in "(ext/)?", name in "[a-z.-]{1,20}", secret in ".*") {
            let token = format!("{prefix}{name}:{secret}");
            let bearer = Bearer::parse(&token).unwrap();
            prop_assert_eq!((bearer.name, bearer.secret), (name.as_str(), secret.as_str()));
            prop_assert!(Bearer::parse(&name).is_none());
        }
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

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
