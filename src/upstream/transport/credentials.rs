//! Whom a request speaks for, and the last check of that before it leaves.

use http::{
    HeaderMap, HeaderValue,
    header::{self, MaxSizeReached},
};

use super::error::SendError;
use crate::{
    identity::{Claims, Identity, Name, Naming},
    request::{CallersImpersonation, Stripped},
};

/// Room for a Rancher user, the credential and `Host`, so that the map need not grow.
const ADDED_NAMES: usize = 7;

/// Who a request is from, and for whom. They go in after every other header, so that nothing can take them out again.
#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    /// The proxy's `Authorization`, if it has one, for a request of its own.
    Own(Option<&'a HeaderValue>),
    /// The same, for a caller.
    OnBehalfOf(Option<&'a HeaderValue>, &'a Identity),
    /// A caller, named over a front proxy's connection, and whom they ask to act as. The apiserver judges that.
    FrontProxy(&'a Identity, Option<&'a Claims>),
    /// A caller's own `Authorization`. The apiserver then judges their `--as` itself.
    Passthrough(&'a HeaderValue, &'a CallersImpersonation),
}

impl Credentials<'_> {
    pub(super) fn added_to(self, stripped: &Stripped) -> Result<HeaderMap, SendError> {
        let headers = self.compose(stripped.headers())?;
        if !self.are_all_that_speaks_in(&headers) {
            return Err(SendError::LastCheck);
        }
        Ok(headers)
    }

    fn authorization(&self) -> Option<&HeaderValue> {
        match *self {
            Self::Own(authorization) | Self::OnBehalfOf(authorization, _) => authorization,
            Self::Passthrough(authorization, _) => Some(authorization),
            Self::FrontProxy(..) => None,
        }
    }

    fn compose(self, others: &HeaderMap) -> Result<HeaderMap, MaxSizeReached> {
        let mut headers = HeaderMap::try_with_capacity(others.keys_len() + ADDED_NAMES)?;
        append_all(&mut headers, others)?;
        match self {
            Self::Own(_) => {}
            Self::OnBehalfOf(_, identity) => identity.write_headers(Naming::Impersonation, &mut headers)?,
            Self::FrontProxy(caller, target) => {
                caller.write_headers(Naming::FrontProxy, &mut headers)?;
                if let Some(target) = target {
                    target.write_headers(Naming::Impersonation, &mut headers)?;
                }
            }
            Self::Passthrough(_, impersonation) => append_all(&mut headers, impersonation.headers())?,
        }
        if let Some(authorization) = self.authorization() {
            headers.try_insert(header::AUTHORIZATION, authorization.clone())?;
        }
        Ok(headers)
    }

    /// The last check. It shares no list with stripping, so that one mistake cannot defeat both.
    fn are_all_that_speaks_in(self, headers: &HeaderMap) -> bool {
        let mut impersonating = 0;
        let mut remote = 0;
        for (name, value) in headers {
            let name = name.as_str();
            // Any other option could name the identity's headers away on the next hop.
            if name == "connection" && value != "Upgrade" {
                return false;
            }
            remote += usize::from(name.starts_with("x-remote-"));
            impersonating += usize::from(name.starts_with("impersonate-"));
        }
        let is_named = |naming: Naming, user: &Name| {
            headers.get(naming.user()).is_some_and(|named| named == user.as_str())
        };
        let names_the_right_user = match self {
            Self::Own(_) => (remote, impersonating) == (0, 0),
            Self::OnBehalfOf(_, identity) => {
                (remote, impersonating) == (0, identity.header_count())
                    && is_named(Naming::Impersonation, identity.user())
            }
            Self::FrontProxy(caller, target) => {
                (remote, impersonating) == (caller.header_count(), target.map_or(0, Claims::header_count))
                    && is_named(Naming::FrontProxy, caller.user())
                    && target.is_none_or(|target| is_named(Naming::Impersonation, target.user()))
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
    use crate::util::testing::headers;

    #[test]
    fn a_header_that_stripping_missed_stops_the_request() {
        let identity = Identity::admit(Arc::new(Claims::new("é", ["a", "b"]).unwrap()), &[]).unwrap();
        let target = Claims::new("other", ["c"]).unwrap();
        for credentials in [
            Credentials::Own(None),
            Credentials::OnBehalfOf(None, &identity),
            Credentials::FrontProxy(&identity, None),
            Credentials::FrontProxy(&identity, Some(&target)),
        ] {
            let passes =
                |line| credentials.are_all_that_speaks_in(&credentials.compose(&headers(&[line])).unwrap());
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
