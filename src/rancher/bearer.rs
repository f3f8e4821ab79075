//! The format of Rancher's bearer tokens and of their names.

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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

        #[test]
        fn a_bearer_splits_at_its_first_colon(prefix in "(ext/)?", name in "[a-z.-]{1,20}", secret in ".*") {
            let token = format!("{prefix}{name}:{secret}");
            let bearer = Bearer::parse(&token).unwrap();
            prop_assert_eq!((bearer.name, bearer.secret), (name.as_str(), secret.as_str()));
            prop_assert!(Bearer::parse(&name).is_none());
        }
    }
}
