//! The parameters of a new token, which are validated without contacting the cluster, and the errors of
//! `token create`.

use std::{str::FromStr, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    apiserver::client::{ApiError, InstallError},
    common::{
        config::{Namespace, parse_duration},
        identity::{Claims, Identity, IdentityError, Name},
        util::names::is_dns_subdomain,
    },
    resources::rancher::ace::TokenProblem,
};

const LONGEST_LIFETIME: Duration = Duration::from_hours(36_500 * 24);

pub struct TokenRequest {
    pub user: String,
    /// The user's groups. If this is empty, an existing user keeps their groups.
    pub groups: Vec<String>,
    pub replace_groups: bool,
    pub allow_reserved: Vec<String>,
    pub lifetime: Lifetime,
    pub description: Option<String>,
}

impl TokenRequest {
    /// Checks that the proxy would accept this user with these groups.
    pub fn admit(&self, groups: &[String]) -> Result<(), IdentityError> {
        Identity::admit(Arc::new(Claims::new(&self.user, groups)?), &self.allow_reserved).map(drop)
    }
}

/// Parses a user name. The name must be a valid object name, because the user's attribute is named after the
/// user.
pub fn parse_user(text: &str) -> Result<String, &'static str> {
    if text.starts_with("system:") {
        return Err("names under system: are reserved for Kubernetes");
    }
    if !is_dns_subdomain(text) {
        return Err("a user's name is also an object's: at most 253 lower-case letters, digits, '-' and '.'");
    }
    Ok(text.to_owned())
}

pub fn parse_group(text: &str) -> Result<String, &'static str> {
    let name = Name::new("group", text).map(|_| text.to_owned());
    name.map_err(|_| "a group cannot be empty, hold a control character, or begin or end with white space")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifetime {
    For(Duration),
    Endless,
}

impl Lifetime {
    /// Returns the token's expiry, rounded up to whole seconds as Rancher writes it.
    pub fn end(self, now: Timestamp) -> Option<Timestamp> {
        let Self::For(duration) = self else { return None };
        let end = now.saturating_add(duration).unwrap_or(Timestamp::MAX);
        let rounded = Timestamp::from_second(end.as_second() + i64::from(end.subsec_nanosecond() > 0));
        Some(rounded.unwrap_or(end))
    }
}

impl FromStr for Lifetime {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "never" {
            return Ok(Self::Endless);
        }
        let duration = parse_duration(text).map_err(|_| "write it like 30m, 8h, 90d or never")?;
        if !(Duration::from_secs(1)..=LONGEST_LIFETIME).contains(&duration) {
            return Err(
                "the lifetime must be from 1s to 36500d; for a token that does not expire, write never",
            );
        }
        Ok(Self::For(duration))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CreateError {
    #[error("{0}; if the proxy lists it there, add --allow-reserved with that name")]
    Reserved(IdentityError),
    #[error(
        "the user {user} exists with the groups {present:?}: leave out --group to keep them, or add --replace-groups to change them for all of the user's tokens"
    )]
    GroupsDiffer { user: String, present: Vec<String> },
    #[error(
        "the user {user} has the groups {present:?} from Rancher, and `ace-proxy sync` would undo any change: change them in Rancher, leave out --group and --replace-groups, or choose another --user"
    )]
    GroupsMirrored { user: String, present: Vec<String> },
    #[error("the user {0} is disabled, so a token would not work; enable its ClusterUserAttribute first")]
    UserDisabled(String),
    #[error("a token for {0} would not work: {1}")]
    UserUnusable(String, TokenProblem),
    #[error(
        "the namespace {0} does not exist: run `kubectl create namespace {0}`, or name another with --namespace"
    )]
    NoNamespace(Namespace),
    #[error("cannot {0} the {1}: {2}")]
    Api(&'static str, &'static str, ApiError),
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error("{cause}; what was written could not be removed ({why}): run `ace-proxy token revoke {name}`")]
    LeftBehind { cause: Box<Self>, why: ApiError, name: String },
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_lifetime_needs_a_unit_and_a_sensible_size() {
        for bad in ["", "0", "0s", "8", "-1h", "1h ago", "500ms", "1y", "36501d", "99999999999h", "soon"] {
            assert!(bad.parse::<Lifetime>().is_err(), "{bad:?}");
        }
        assert_eq!("1h30m".parse(), Ok(Lifetime::For(Duration::from_mins(90))));
        assert_eq!("never".parse::<Lifetime>().unwrap().end(Timestamp::now()), None);
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn a_token_ends_on_the_next_whole_second(seconds in 1..3_000_000_000i64, nanos in 0..1_000_000_000i32) {
            let now = Timestamp::new(1_800_000_000, nanos).unwrap();
            let end = format!("{seconds}s").parse::<Lifetime>().unwrap().end(now).unwrap();
            prop_assert_eq!((end.subsec_nanosecond(), end.duration_since(now).as_secs()), (0, seconds));
        }
    }
}
