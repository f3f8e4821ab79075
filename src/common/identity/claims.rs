//! The user name, groups and extras that a credential claims.

use std::collections::HashSet;

use super::name::{ExtraKey, IdentityError, Name};
use crate::common::util::text::{clipped, printable};

const MAX_DESCRIPTIONS: usize = 32;
const MAX_DESCRIPTION_BYTES: usize = 1024;

/// The user that a credential describes. Claims are well-formed, but they grant nothing until they become an
/// `Identity`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claims {
    user: Name,
    uid: Option<Name>,
    groups: Vec<Name>,
    extra: Vec<(ExtraKey, Name)>,
    pub(super) has_reserved_name: bool,
}

impl Claims {
    pub fn new<G: AsRef<str>>(
        user: &str,
        groups: impl IntoIterator<Item = G>,
    ) -> Result<Self, IdentityError> {
        let user = Name::new("user name", user)?;
        let groups = groups.into_iter().map(|group| Name::new("group", group.as_ref()));
        let mut groups = groups.collect::<Result<Vec<_>, _>>()?;
        groups.shrink_to_fit();
        let has_reserved_name = user.is_reserved() || groups.iter().any(Name::is_reserved);
        Ok(Self { user, uid: None, groups, extra: Vec::new(), has_reserved_name })
    }

    /// Returns claims with the same uid and extras, but with another user name and other groups.
    pub fn renamed(&self, user: &str, groups: Vec<&str>) -> Result<Self, IdentityError> {
        Ok(Self { uid: self.uid.clone(), extra: self.extra.clone(), ..Self::new(user, groups)? })
    }

    pub fn with_uid(mut self, uid: &str) -> Result<Self, IdentityError> {
        self.uid = Some(Name::new("uid", uid)?);
        Ok(self)
    }

    /// Adds one value of an extra. A key may have several values.
    pub fn with_extra(mut self, key: ExtraKey, value: &str) -> Result<Self, IdentityError> {
        self.extra.reserve_exact(1);
        self.extra.push((key, Name::new("extra value", value)?));
        Ok(self)
    }

    /// Adds an extra that only describes the user, and that therefore must never cause a refusal. A value
    /// that a header cannot carry is escaped, truncated or omitted.
    pub fn with_description(mut self, key: ExtraKey, value: &str) -> Self {
        let value = printable(clipped(value.trim(), MAX_DESCRIPTION_BYTES).trim_end());
        if let Ok(value) = Name::new("extra value", &value)
            && self.extra.len() < MAX_DESCRIPTIONS
        {
            self.extra.reserve_exact(1);
            self.extra.push((key, value));
        }
        self
    }

    pub(super) fn keeping_groups(&self, keeps: impl Fn(&Name) -> bool) -> Self {
        Self {
            user: self.user.clone(),
            uid: self.uid.clone(),
            groups: self.groups.iter().filter(|group| keeps(group)).cloned().collect(),
            extra: self.extra.clone(),
            has_reserved_name: self.has_reserved_name,
        }
    }

    pub fn user(&self) -> &Name {
        &self.user
    }

    pub fn uid(&self) -> Option<&Name> {
        self.uid.as_ref()
    }

    pub fn groups(&self) -> &[Name] {
        &self.groups
    }

    pub fn extra(&self) -> &[(ExtraKey, Name)] {
        &self.extra
    }

    /// Returns the approximate number of bytes that the claims occupy.
    pub fn footprint(&self) -> usize {
        let values = self.extra.iter().map(|(key, value)| key.0.as_str().len() + value.as_str().len());
        let names = self.groups.iter().chain([&self.user]).chain(&self.uid).map(|name| name.as_str().len());
        names.chain(values).map(|text| text + 2 * size_of::<Name>()).sum()
    }

    /// Returns the user's first login name at their auth provider.
    pub fn login_name(&self) -> Option<&str> {
        self.extra.iter().find(|(key, _)| *key == ExtraKey::USERNAME).map(|(_, value)| value.as_str())
    }

    /// Returns the login names and principals in the extras.
    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        let is_alias = |key: &ExtraKey| *key == ExtraKey::USERNAME || *key == ExtraKey::PRINCIPAL_ID;
        self.extra.iter().filter(move |(key, _)| is_alias(key)).map(|(_, value)| value.as_str())
    }

    /// Returns whether these claims have the same user as `earlier`, and at least the same groups.
    pub fn covers(&self, earlier: &Self) -> bool {
        if self.user != earlier.user {
            return false;
        }
        self.groups == earlier.groups || {
            let held: HashSet<_> = self.groups.iter().collect();
            earlier.groups.iter().all(|group| held.contains(group))
        }
    }
}
