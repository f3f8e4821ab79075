//! Authorizing `kubectl --as`.
//!
//! The apiserver checks impersonation against the proxy's permissions, which are broad. The proxy therefore
//! makes the check that the apiserver would have made for the caller, with one SubjectAccessReview for each
//! value. This is the only way to obtain an [`Identity`] for another user.

use futures_util::{TryStreamExt, stream};
use http::{HeaderMap, HeaderName};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReviewSpec};

use super::{
    claims::Claims,
    constrained::{CONSTRAINED_VALUE, ImpersonationMode},
    name::{
        AUTHENTICATED_GROUP, ExtraKey, IMPERSONATE_GROUP, IMPERSONATE_UID, IMPERSONATE_USER, IdentityError,
        Name, is_impersonation, service_account,
    },
    user::Identity,
};
use crate::common::refusal::{Reason, Refusal};

const MAX_VALUES: usize = 1000;
pub const REVIEWS_IN_FLIGHT: usize = 8;
const AUTHENTICATION_GROUP: &str = "authentication.k8s.io";

/// A service that answers SubjectAccessReviews.
pub trait Authorizer: Sync {
    type Error: std::error::Error;

    fn allows(
        &self,
        review: SubjectAccessReviewSpec,
    ) -> impl Future<Output = Result<bool, Self::Error>> + Send;
}

/// The reason why a request's `Impersonate-*` headers are invalid. Invalid headers are refused and never
/// ignored.
#[derive(Debug, thiserror::Error)]
pub enum BadImpersonation {
    #[error("an Impersonate-* header is not UTF-8")]
    NotText(#[from] std::str::Utf8Error),
    #[error("there are more than {MAX_VALUES} Impersonate-* headers")]
    TooMany,
    #[error("a group, uid or extra needs a user too (--as)")]
    NoUser,

    #[error("the extra \"impersonator\" is set by the proxy alone")]
    ForgedImpersonator,
    #[error("the header {0} is not known")]
    Unknown(HeaderName),
    #[error(transparent)]
    Name(#[from] IdentityError),
}

impl Claims {
    /// Parses a request's `Impersonate-*` headers.
    pub fn to_impersonate(headers: &HeaderMap) -> Result<Self, BadImpersonation> {
        let all = |name| {
            headers
                .get_all(name)
                .iter()
                .map(|value| str::from_utf8(value.as_bytes()))
                .collect::<Result<Vec<_>, _>>()
        };
        let asked = || headers.iter().filter(|(name, _)| is_impersonation(name));
        if asked().count() > MAX_VALUES {
            return Err(BadImpersonation::TooMany);
        }
        let mut claims = match all(IMPERSONATE_USER)?[..] {
            [user] => Self::new(user, all(IMPERSONATE_GROUP)?)?,
            [] => return Err(BadImpersonation::NoUser),
            _ => return Err(IdentityError::Repeated("Impersonate-User").into()),
        };
        match all(IMPERSONATE_UID)?[..] {
            [] => {}
            [uid] => claims = claims.with_uid(uid)?,
            _ => return Err(IdentityError::Repeated("Impersonate-Uid").into()),
        }
        for (name, value) in asked() {
            match ExtraKey::from_header(name).transpose()? {
                Some(key)
                    if key == ExtraKey::IMPERSONATOR
                        || Some(&key) == ExtraKey::IMPERSONATOR.with_domain().as_ref() =>
                {
                    return Err(BadImpersonation::ForgedImpersonator);
                }
                Some(key) => claims = claims.with_extra(key, str::from_utf8(value.as_bytes())?)?,
                None if [IMPERSONATE_USER, IMPERSONATE_GROUP, IMPERSONATE_UID].contains(name) => {}
                None => return Err(BadImpersonation::Unknown(name.clone())),
            }
        }
        Ok(claims)
    }
}

impl Identity {
    /// Returns the identity of `target`, if RBAC allows this identity to impersonate every value of `target`.
    pub async fn impersonate(&self, target: Claims, authorizer: &impl Authorizer) -> Result<Self, Refusal> {
        // The apiserver adds this group to the caller on every request, but not in a review.
        let groups = self.claims().groups().iter().map(Name::as_str).chain([AUTHENTICATED_GROUP]);
        let subject = SubjectAccessReviewSpec {
            user: Some(self.user().as_str().into()),
            uid: self.claims().uid().map(|uid| uid.as_str().into()),
            groups: Some(groups.map(Into::into).collect()),
            extra: Some(self.extra_by_key()),
            ..Default::default()
        };
        let mut questions = questions(ImpersonationMode::Legacy, &target, target.extra()).into_iter();
        let ask = |question| review(authorizer, &subject, question);
        // The user is reviewed first, so that a caller with no permissions causes one review and not a
        // thousand.
        if let Some(user) = questions.next() {
            ask(user).await?;
        }
        stream::iter(questions.map(Ok)).try_for_each_concurrent(REVIEWS_IN_FLIGHT, ask).await?;
        Ok(self.acting_as(target))
    }

    /// Returns the permissions that are needed to impersonate this identity in `mode`, each with its resource as
    /// RBAC spells it.
    pub fn permissions_to_impersonate(&self, mode: ImpersonationMode) -> Vec<(String, ResourceAttributes)> {
        let mut extra: Vec<_> = self.extra().cloned().collect();
        if mode == ImpersonationMode::Constrained {
            for (key, _) in &mut extra {
                *key = key.with_domain().unwrap_or_else(|| key.clone());
            }
            if self.needs_constrained_extra() {
                extra.push((ExtraKey::CONSTRAINED, Name(CONSTRAINED_VALUE)));
            }
        }
        let permissions = questions(mode, self.claims(), &extra).into_iter();
        permissions.map(|attributes| (resource_of(&attributes), attributes)).collect()
    }
}

fn resource_of(attributes: &ResourceAttributes) -> String {
    let parts = [&attributes.resource, &attributes.subresource];
    parts.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join("/")
}

fn questions<'a>(
    mode: ImpersonationMode,
    target: &Claims,
    extra: impl IntoIterator<Item = &'a (ExtraKey, Name)>,
) -> Vec<ResourceAttributes> {
    let question = |group: &str, resource: &str, name: &str| ResourceAttributes {
        verb: Some(mode.verb().into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        name: Some(name.into()),
        ..Default::default()
    };
    let api_group = if mode == ImpersonationMode::Constrained { AUTHENTICATION_GROUP } else { "" };
    let user = match service_account(target.user().as_str()) {
        Some((namespace, name)) => {
            ResourceAttributes { namespace: Some(namespace.into()), ..question("", "serviceaccounts", name) }
        }
        None => question(api_group, "users", target.user().as_str()),
    };
    let groups = target.groups().iter().map(|group| question(api_group, "groups", group.as_str()));
    let uid = target.uid().map(|uid| question(AUTHENTICATION_GROUP, "uids", uid.as_str()));
    let extra = extra.into_iter().map(|(key, value)| ResourceAttributes {
        subresource: Some(key.key()),
        ..question(AUTHENTICATION_GROUP, "userextras", value.as_str())
    });
    [user].into_iter().chain(groups).chain(uid).chain(extra).collect()
}

async fn review(
    authorizer: &impl Authorizer,
    subject: &SubjectAccessReviewSpec,
    question: ResourceAttributes,
) -> Result<(), Refusal> {
    let spec = SubjectAccessReviewSpec { resource_attributes: Some(question.clone()), ..subject.clone() };
    let is_allowed = authorizer.allows(spec).await.map_err(|error| {
        let message = format!("the impersonation is denied, because its SubjectAccessReview failed: {error}");
        Refusal::new(Reason::ReviewFailed, message)
    })?;
    if is_allowed {
        return Ok(());
    }
    let resource = resource_of(&question);
    let user = subject.user.as_deref().unwrap_or_default();
    let name = question.name.unwrap_or_default();
    let place =
        question.namespace.map(|namespace| format!(" in the namespace {namespace:?}")).unwrap_or_default();
    let message = format!("forbidden: user {user:?} cannot impersonate {resource} {name:?}{place}");
    Err(Refusal::new(Reason::ImpersonationDenied, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::util::testing::headers;

    #[test]
    fn an_impersonation_that_is_not_understood_is_an_error() {
        let user = ("impersonate-user", "u");
        for lines in [
            &[("impersonate-user", "")][..],
            &[("impersonate-group", "g")],
            &[user, user],
            &[user, ("impersonate-group", " system:masters")],
            &[user, ("impersonate-uid", "1"), ("impersonate-uid", "2")],
            &[user, ("impersonate-role", "admin")],
            &[user, ("impersonate-extra-", "x")],
            &[user, ("impersonate-extra-%69mpersonator", "someone else")],
            &[user, ("impersonate-extra-ace-proxy.internal%2Fimpersonator", "someone else")],
        ] {
            assert!(Claims::to_impersonate(&headers(lines)).is_err(), "{lines:?}");
        }
    }

    #[test]
    fn only_a_well_formed_name_is_a_service_accounts() {
        assert_eq!(service_account("system:serviceaccount:a:b.c"), Some(("a", "b.c")));
        for name in ["system:serviceaccount:a", "system:serviceaccount:a:b:c", "system:serviceaccount:A:b"] {
            assert_eq!(service_account(name), None);
        }
    }
}
