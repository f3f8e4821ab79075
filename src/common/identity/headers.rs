//! Writing an identity into request headers.

use http::{HeaderMap, HeaderName, header::MaxSizeReached};

use super::{
    claims::Claims,
    constrained::ImpersonationMode,
    name::{ExtraKey, IMPERSONATE_GROUP, IMPERSONATE_UID, IMPERSONATE_USER, Name},
};

/// The set of headers that tells the apiserver who the user is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IdentityHeaders {
    /// The `Impersonate-*` headers, which the apiserver authorizes with RBAC.
    Impersonation(ImpersonationMode),
    /// The `X-Remote-*` headers, which the apiserver trusts on a connection with a front proxy's certificate.
    FrontProxy,
}

impl IdentityHeaders {
    pub const fn user(self) -> HeaderName {
        match self {
            Self::Impersonation(_) => IMPERSONATE_USER,
            Self::FrontProxy => const { HeaderName::from_static("x-remote-user") },
        }
    }

    pub(super) const fn group(self) -> HeaderName {
        match self {
            Self::Impersonation(_) => IMPERSONATE_GROUP,
            Self::FrontProxy => const { HeaderName::from_static("x-remote-group") },
        }
    }

    const fn uid(self) -> HeaderName {
        match self {
            Self::Impersonation(_) => IMPERSONATE_UID,
            Self::FrontProxy => const { HeaderName::from_static("x-remote-uid") },
        }
    }

    pub(super) fn write_extra(
        self,
        (key, value): &(ExtraKey, Name),
        headers: &mut HeaderMap,
    ) -> Result<(), MaxSizeReached> {
        let name = match self {
            Self::Impersonation(ImpersonationMode::Legacy) => key.0.clone(),
            Self::Impersonation(ImpersonationMode::Constrained) => {
                key.with_domain().unwrap_or_else(|| key.clone()).0
            }
            Self::FrontProxy => key.remote_header(),
        };
        headers.try_append(name, value.0.clone()).map(drop)
    }
}

impl Claims {
    /// Returns the number of header lines that [`Self::write_headers`] adds.
    pub fn header_count(&self) -> usize {
        1 + usize::from(self.uid().is_some()) + self.groups().len() + self.extra().len()
    }

    /// Adds the claims' headers to `headers`. This fails only if the map is full.
    pub fn write_headers(
        &self,
        identity_headers: IdentityHeaders,
        headers: &mut HeaderMap,
    ) -> Result<(), MaxSizeReached> {
        headers.try_insert(identity_headers.user(), self.user().0.clone())?;
        if let Some(uid) = self.uid() {
            headers.try_insert(identity_headers.uid(), uid.0.clone())?;
        }
        for group in self.groups() {
            headers.try_append(identity_headers.group(), group.0.clone())?;
        }
        self.extra().iter().try_for_each(|extra| identity_headers.write_extra(extra, headers))
    }
}
