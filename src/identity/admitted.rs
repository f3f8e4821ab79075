//! Claims that the proxy may act on.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderMap, HeaderValue, header::MaxSizeReached};
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    claims::Claims,
    name::{AUTHENTICATED_GROUP, ExtraKey, IdentityError, Name, service_account},
    naming::Naming,
};
use crate::config::GroupFilter;

/// Somebody the proxy may act for. Nothing is forwarded with its credential without one.
#[derive(Clone, Debug)]
pub struct Identity {
    claims: Arc<Claims>,
    /// Apart from the claims, so that all of a user's tokens can share them.
    own_extra: Option<(ExtraKey, Name)>,
    /// Set for a service account's name with no groups. Unless it is told of some group, the apiserver would
    /// add those of a real service account.
    names_a_default_group: bool,
}

impl Identity {
    /// Admits what a verified credential claims.
    pub fn admit(claims: Arc<Claims>, allow_reserved: &[String]) -> Result<Self, IdentityError> {
        if claims.has_reserved_name {
            let mut reserved =
                claims.groups().iter().chain([claims.user()]).filter(|name| name.is_reserved());
            if let Some(name) = reserved.find(|name| !allow_reserved.iter().any(|ok| ok == name.as_str())) {
                return Err(IdentityError::Reserved(name.as_str().into()));
            }
        }
        Ok(Self::of(claims, None))
    }

    pub(super) fn of(claims: Arc<Claims>, own_extra: Option<(ExtraKey, Name)>) -> Self {
        let names_a_default_group = claims.has_reserved_name
            && claims.groups().is_empty()
            && service_account(claims.user().as_str()).is_some();
        Self { claims, own_extra, names_a_default_group }
    }

    /// The same caller, with only those of their groups that `filter` lets through.
    pub fn narrowed(&self, filter: &GroupFilter) -> Self {
        Self::of(
            Arc::new(self.claims.keeping_groups(|group| filter.keeps(group.as_str()))),
            self.own_extra.clone(),
        )
    }

    pub fn with_token_name(mut self, name: Name) -> Self {
        self.own_extra = Some((ExtraKey::TOKEN_NAME, name));
        self
    }

    /// The identity behind `--as`. Only the review may send a request for it.
    pub(super) fn acting_as(&self, target: Claims) -> Self {
        Self {
            claims: Arc::new(target),
            own_extra: Some((ExtraKey::IMPERSONATOR, self.user().clone())),
            names_a_default_group: false,
        }
    }

    pub fn claims(&self) -> &Arc<Claims> {
        &self.claims
    }

    pub fn user(&self) -> &Name {
        self.claims.user()
    }

    pub(super) fn extra(&self) -> impl Iterator<Item = &(ExtraKey, Name)> {
        self.claims.extra().iter().chain(&self.own_extra)
    }

    pub fn extra_by_key(&self) -> BTreeMap<String, Vec<String>> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in self.extra() {
            by_key.entry(key.key()).or_default().push(value.as_str().to_owned());
        }
        by_key
    }

    /// How many header lines [`Self::write_headers`] adds.
    pub fn header_count(&self) -> usize {
        self.claims.header_count()
            + usize::from(self.names_a_default_group)
            + usize::from(self.own_extra.is_some())
    }

    /// Adds the headers that name it. Fails only if `headers` cannot hold that many.
    pub fn write_headers(&self, naming: Naming, headers: &mut HeaderMap) -> Result<(), MaxSizeReached> {
        self.claims.write_headers(naming, headers)?;
        if self.names_a_default_group {
            headers.try_append(naming.group(), HeaderValue::from_static(AUTHENTICATED_GROUP))?;
        }
        self.own_extra.iter().try_for_each(|extra| naming.write_extra(extra, headers))
    }
}

/// Writes a Kubernetes `UserInfo`.
impl Serialize for Identity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("username", self.user())?;
        if let Some(uid) = self.claims.uid() {
            map.serialize_entry("uid", uid)?;
        }
        map.serialize_entry("groups", self.claims.groups())?;
        map.serialize_entry("extra", &self.extra_by_key())?;
        map.end()
    }
}
