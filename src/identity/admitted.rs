//! Claims that the proxy may act on.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderMap, HeaderValue};
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    claims::Claims,
    name::{
        AUTHENTICATED_GROUP, ExtraKey, IMPERSONATE_GROUP, IMPERSONATE_UID, IMPERSONATE_USER, IdentityError,
        Name, service_account,
    },
};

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
        let names_a_default_group = claims.has_reserved_name
            && claims.groups().is_empty()
            && service_account(claims.user().as_str()).is_some();
        Ok(Self { claims, own_extra: None, names_a_default_group })
    }

    pub fn with_token_name(mut self, name: Name) -> Self {
        self.own_extra = Some((ExtraKey::TOKEN_NAME, name));
        self
    }

    /// The identity behind `--as`. Only the review may call this.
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

    fn extra(&self) -> impl Iterator<Item = &(ExtraKey, Name)> {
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
        let groups = self.claims.groups().len() + usize::from(self.names_a_default_group);
        1 + usize::from(self.claims.uid().is_some()) + groups + self.extra().count()
    }

    /// Adds the `Impersonate-*` headers. Fails only if `headers` cannot hold that many.
    pub fn write_headers(&self, headers: &mut HeaderMap) -> Result<(), http::header::MaxSizeReached> {
        headers.try_insert(IMPERSONATE_USER, self.user().0.clone())?;
        if let Some(uid) = self.claims.uid() {
            headers.try_insert(IMPERSONATE_UID, uid.0.clone())?;
        }
        if self.names_a_default_group {
            headers.try_append(IMPERSONATE_GROUP, HeaderValue::from_static(AUTHENTICATED_GROUP))?;
        }
        for group in self.claims.groups() {
            headers.try_append(IMPERSONATE_GROUP, group.0.clone())?;
        }
        for (key, value) in self.extra() {
            headers.try_append(key.0.clone(), value.0.clone())?;
        }
        Ok(())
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
