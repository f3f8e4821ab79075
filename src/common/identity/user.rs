//! An authenticated user, as the apiserver receives the user and as the audit log describes the user.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderMap, HeaderValue, header::MaxSizeReached};
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    claims::Claims,
    constrained::{CONSTRAINED_VALUE, ImpersonationMode},
    headers::IdentityHeaders,
    name::{AUTHENTICATED_GROUP, ExtraKey, IdentityError, Name, service_account},
};
use crate::common::util::names::is_domain_prefixed_path;

/// A user on whose behalf the proxy may send requests. No request is forwarded with the proxy's credential
/// without an `Identity`.
#[derive(Clone, Debug)]
pub struct Identity {
    claims: Arc<Claims>,
    /// An extra that is specific to this credential. It is kept outside the claims so that all of a user's
    /// tokens can share the claims.
    own_extra: Option<(ExtraKey, Name)>,
    /// Whether the user has a service account's name and no groups. If no group were sent, the apiserver
    /// would add the groups of a real service account.
    names_a_default_group: bool,
}

impl Identity {
    /// Creates the identity for the claims of a verified credential, unless they contain a reserved name that
    /// is not allowed.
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

    /// Returns the identity that has the same credential and other claims.
    pub(super) fn with_claims(&self, claims: Arc<Claims>) -> Self {
        Self::of(claims, self.own_extra.clone())
    }

    pub fn with_token_name(mut self, name: Name) -> Self {
        self.own_extra = Some((ExtraKey::TOKEN_NAME, name));
        self
    }

    /// Returns the identity that `--as` asks for. A request may be sent with it only after the impersonation
    /// has been authorized.
    pub(super) fn acting_as(&self, target: Claims) -> Self {
        Self {
            claims: Arc::new(target),
            own_extra: Some((ExtraKey::IMPERSONATOR, self.user().clone())),
            names_a_default_group: false,
        }
    }

    /// Returns whether the apiserver accepts this identity in a constrained request.
    pub fn can_be_constrained(&self) -> bool {
        let claims = self.claims();
        let user = || claims.user().as_str();
        let is_excluded = claims.has_reserved_name
            && (service_account(user()).is_some()
                || user().starts_with("system:node:")
                || claims.groups().iter().any(|group| group.as_str() == "system:masters"));
        // The caller's own keys for `--as` have been authorized by name, so they are never renamed.
        let has_valid_keys = self.own_extra.as_ref().is_none_or(|(key, _)| *key != ExtraKey::IMPERSONATOR)
            || claims.extra().iter().all(|(key, _)| is_domain_prefixed_path(&key.key()));
        !is_excluded && has_valid_keys
    }

    /// Returns whether a constrained request for this identity needs [`ExtraKey::CONSTRAINED`].
    pub(super) fn needs_constrained_extra(&self) -> bool {
        self.extra().all(|(key, _)| key.with_domain().is_none())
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

    /// Returns the number of header lines that [`Self::write_headers`] adds.
    pub fn header_count(&self, identity_headers: IdentityHeaders) -> usize {
        self.claims.header_count()
            + usize::from(self.names_a_default_group)
            + usize::from(self.own_extra.is_some())
            + usize::from(self.adds_constrained_extra(identity_headers))
    }

    fn adds_constrained_extra(&self, identity_headers: IdentityHeaders) -> bool {
        identity_headers == IdentityHeaders::Impersonation(ImpersonationMode::Constrained)
            && self.needs_constrained_extra()
    }

    /// Adds the identity's headers to `headers`. This fails only if the map is full.
    pub fn write_headers(
        &self,
        identity_headers: IdentityHeaders,
        headers: &mut HeaderMap,
    ) -> Result<(), MaxSizeReached> {
        self.claims.write_headers(identity_headers, headers)?;
        if self.names_a_default_group {
            headers.try_append(identity_headers.group(), HeaderValue::from_static(AUTHENTICATED_GROUP))?;
        }
        if self.adds_constrained_extra(identity_headers) {
            headers.try_append(ExtraKey::CONSTRAINED.0, CONSTRAINED_VALUE)?;
        }
        self.own_extra.iter().try_for_each(|extra| identity_headers.write_extra(extra, headers))
    }
}

/// Serializes the identity as a Kubernetes `UserInfo`.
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

/// A Kubernetes `UserInfo` for the audit log. Unlike an [`Identity`], a `UserInfo` cannot be used to send a
/// request.
#[derive(Serialize)]
#[serde(transparent)]
pub struct UserInfo(Identity);

impl UserInfo {
    pub fn name(&self) -> &str {
        self.0.user().as_str()
    }

    /// Returns the user whom this user asks to impersonate, whether or not the impersonation is allowed.
    pub fn impersonating(&self, target: &Claims) -> Self {
        Self(self.0.acting_as(target.clone()))
    }
}

impl From<Identity> for UserInfo {
    fn from(identity: Identity) -> Self {
        Self(identity)
    }
}

impl From<Arc<Claims>> for UserInfo {
    fn from(claims: Arc<Claims>) -> Self {
        Self(Identity::of(claims, None))
    }
}
