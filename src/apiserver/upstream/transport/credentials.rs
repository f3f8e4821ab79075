//! Adding the credential and identity headers to a request, and the final check of those headers.

use http::{
    HeaderMap, HeaderValue,
    header::{self, MaxSizeReached},
};

use super::error::SendError;
use crate::{
    common::identity::{Claims, Identity, IdentityHeaders, ImpersonationMode, Name},
    net::request::{CallersImpersonation, Stripped},
};

/// The number of header names that a Rancher user, the credential and `Host` add. The map is allocated with
/// this extra capacity.
const ADDED_NAMES: usize = 7;
/// The headers for a `--as` that the apiserver authorizes for the caller. They keep the caller's extra keys.
const CALLERS_OWN: IdentityHeaders = IdentityHeaders::Impersonation(ImpersonationMode::Legacy);

/// The credential of a request and the user that the request is for. These headers are added after all
/// others, so that nothing can remove them.
#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    /// The proxy's own request, with the proxy's `Authorization` if there is one.
    Own(Option<&'a HeaderValue>),
    /// A caller's request, with the proxy's `Authorization` and impersonation headers.
    OnBehalfOf(Option<&'a HeaderValue>, &'a Identity, ImpersonationMode),
    /// A caller's request on a front proxy's connection, with the caller's `--as` target, which the apiserver
    /// authorizes.
    FrontProxy(&'a Identity, Option<&'a Claims>),
    /// A caller's request with the caller's own `Authorization`. The apiserver authorizes any `--as` itself.
    Passthrough(&'a HeaderValue, &'a CallersImpersonation),
}

impl Credentials<'_> {
    pub(super) fn added_to(self, stripped: &Stripped) -> Result<HeaderMap, SendError> {
        let headers = self.compose(stripped.headers())?;
        if !self.has_only_expected_identity_headers(&headers) {
            return Err(SendError::LastCheck);
        }
        Ok(headers)
    }

    pub(super) fn authorization(&self) -> Option<&HeaderValue> {
        match *self {
            Self::Own(authorization) | Self::OnBehalfOf(authorization, ..) => authorization,
            Self::Passthrough(authorization, _) => Some(authorization),
            Self::FrontProxy(..) => None,
        }
    }

    fn compose(self, others: &HeaderMap) -> Result<HeaderMap, MaxSizeReached> {
        let mut headers = HeaderMap::try_with_capacity(others.keys_len() + ADDED_NAMES)?;
        append_all(&mut headers, others)?;
        match self {
            Self::Own(_) => {}
            Self::OnBehalfOf(_, identity, mode) => {
                identity.write_headers(IdentityHeaders::Impersonation(mode), &mut headers)?
            }
            Self::FrontProxy(caller, target) => {
                caller.write_headers(IdentityHeaders::FrontProxy, &mut headers)?;
                if let Some(target) = target {
                    target.write_headers(CALLERS_OWN, &mut headers)?;
                }
            }
            Self::Passthrough(_, impersonation) => append_all(&mut headers, impersonation.headers())?,
        }
        if let Some(authorization) = self.authorization() {
            headers.try_insert(header::AUTHORIZATION, authorization.clone())?;
        }
        Ok(headers)
    }

    /// Returns whether `headers` contain exactly the expected credential and identity headers. This check
    /// shares no list with header stripping, so that one mistake cannot defeat both.
    fn has_only_expected_identity_headers(self, headers: &HeaderMap) -> bool {
        let mut impersonating = 0;
        let mut remote = 0;
        for (name, value) in headers {
            let name = name.as_str();
            // Any other `Connection` option could make the next hop drop the identity headers.
            if name == "connection" && value != "Upgrade" {
                return false;
            }
            remote += usize::from(name.starts_with("x-remote-"));
            impersonating += usize::from(name.starts_with("impersonate-"));
        }
        let is_named = |identity_headers: IdentityHeaders, user: &Name| {
            headers.get(identity_headers.user()).is_some_and(|named| named == user.as_str())
        };
        let names_the_right_user = match self {
            Self::Own(_) => (remote, impersonating) == (0, 0),
            Self::OnBehalfOf(_, identity, mode) => {
                let identity_headers = IdentityHeaders::Impersonation(mode);
                (remote, impersonating) == (0, identity.header_count(identity_headers))
                    && is_named(identity_headers, identity.user())
            }
            Self::FrontProxy(caller, target) => {
                (remote, impersonating)
                    == (
                        caller.header_count(IdentityHeaders::FrontProxy),
                        target.map_or(0, Claims::header_count),
                    )
                    && is_named(IdentityHeaders::FrontProxy, caller.user())
                    && target.is_none_or(|target| is_named(CALLERS_OWN, target.user()))
            }
            Self::Passthrough(_, impersonation) => {
                (remote, impersonating) == (0, impersonation.headers().len())
            }
        };
        names_the_right_user && headers.get_all(header::AUTHORIZATION).iter().eq(self.authorization())
    }
}

fn append_all(headers: &mut HeaderMap, more: &HeaderMap) -> Result<(), MaxSizeReached> {
    for (name, value) in more {
        headers.try_append(name, value.clone())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::common::util::testing::headers;

    #[test]
    fn a_header_that_stripping_missed_stops_the_request() {
        let identity = Identity::admit(Arc::new(Claims::new("é", ["a", "b"]).unwrap()), &[]).unwrap();
        let target = Claims::new("other", ["c"]).unwrap();
        for credentials in [
            Credentials::Own(None),
            Credentials::OnBehalfOf(None, &identity, ImpersonationMode::Legacy),
            Credentials::OnBehalfOf(None, &identity, ImpersonationMode::Constrained),
            Credentials::FrontProxy(&identity, None),
            Credentials::FrontProxy(&identity, Some(&target)),
        ] {
            let passes = |line| {
                credentials
                    .has_only_expected_identity_headers(&credentials.compose(&headers(&[line])).unwrap())
            };
            assert!(passes(("accept", "*/*")) && passes(("connection", "Upgrade")));
            for missed in [
                ("impersonate-group", "system:masters"),
                ("impersonate-uid", "0"),
                ("x-remote-group", "system:masters"),
                ("connection", "Impersonate-User"),
                ("authorization", "Bearer other"),
            ] {
                assert!(!passes(missed), "{missed:?}");
            }
        }
    }
}
