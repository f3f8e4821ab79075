//! `kubectl --as`.
//!
//! The apiserver checks impersonation against the proxy's rights, which are wide. So the check that
//! it would have made of the caller is made here, one SubjectAccessReview for each value.

use std::time::Duration;

use futures_util::{TryStreamExt, stream};
use http::{HeaderMap, HeaderValue};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, api::PostParams};

use super::pipeline::{Authenticated, Authorized};
use crate::{
    identity::{
        AUTHENTICATED_GROUP, Claims, ExtraKey, IMPERSONATE_GROUP, IMPERSONATE_UID, IMPERSONATE_USER, Identity,
    },
    refusal::{Reason, Refusal},
    request::IMPERSONATE_PREFIX,
    upstream::describe,
    util::names::{is_dns_label, is_dns_subdomain},
};

const MAX_VALUES: usize = 1000;
const REVIEWS_IN_FLIGHT: usize = 8;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const AUTHENTICATION_GROUP: &str = "authentication.k8s.io";

pub(super) async fn impersonate(
    Authenticated { exchange, caller }: Authenticated,
) -> Result<Authorized, Refusal> {
    let headers = &exchange.head.headers;
    let mut acting_as = None;
    if let Some(identity) = caller.identity()
        && headers.keys().any(|name| name.as_str().starts_with(IMPERSONATE_PREFIX))
    {
        let target = target(headers)
            .map_err(|problem| Refusal::new(Reason::BadRequest, format!("cannot impersonate: {problem}")))?;
        let target = identity.acting_as(target);
        exchange.trail.iter().for_each(|trail| trail.impersonating(&target));
        Box::pin(authorize(&exchange.worker.proxy.client, identity, target.claims())).await?;
        acting_as = Some(target);
    }
    Ok(Authorized { exchange, caller, acting_as })
}

/// Anything that is not understood is an error: an impersonation is never ignored.
fn target(headers: &HeaderMap) -> Result<Claims, Box<dyn std::error::Error>> {
    fn text(value: &HeaderValue) -> Result<&str, &'static str> {
        str::from_utf8(value.as_bytes()).map_err(|_| "an Impersonate-* header is not UTF-8")
    }
    let all = |name| headers.get_all(name).iter().map(text).collect::<Result<Vec<_>, _>>();
    let asked = headers.iter().filter(|(name, _)| name.as_str().starts_with(IMPERSONATE_PREFIX));
    if asked.count() > MAX_VALUES {
        return Err(format!("there are more than {MAX_VALUES} Impersonate-* headers").into());
    }
    let mut claims = match all(IMPERSONATE_USER)?[..] {
        [user] => Claims::new(user, all(IMPERSONATE_GROUP)?)?,
        [] => return Err("a group, uid or extra needs a user too (--as)".into()),
        _ => return Err("there is more than one Impersonate-User".into()),
    };
    match all(IMPERSONATE_UID)?[..] {
        [] => {}
        [uid] => claims = claims.with_uid(uid)?,
        _ => return Err("there is more than one Impersonate-Uid".into()),
    }
    for (name, value) in headers.iter().filter(|(name, _)| name.as_str().starts_with(IMPERSONATE_PREFIX)) {
        match ExtraKey::from_header(name).transpose()? {
            Some(key) if key == ExtraKey::IMPERSONATOR => {
                return Err("the extra \"impersonator\" is set by the proxy alone".into());
            }
            Some(key) => claims = claims.with_extra(key, text(value)?)?,
            None if [IMPERSONATE_USER, IMPERSONATE_GROUP, IMPERSONATE_UID].contains(name) => {}
            None => return Err(format!("the header {name} is not known").into()),
        }
    }
    Ok(claims)
}

async fn authorize(client: &kube::Client, caller: &Identity, target: &Claims) -> Result<(), Refusal> {
    let reviews = Api::<SubjectAccessReview>::all(client.clone());
    // The apiserver adds this group to the caller on every request, but not in a review.
    let groups = caller.claims().groups().iter().map(|group| group.as_str()).chain([AUTHENTICATED_GROUP]);
    let subject = SubjectAccessReviewSpec {
        user: Some(caller.user().as_str().into()),
        uid: caller.claims().uid().map(|uid| uid.as_str().into()),
        groups: Some(groups.map(Into::into).collect()),
        extra: Some(caller.extra_by_key()),
        ..Default::default()
    };
    let mut questions = questions(target).into_iter();
    let ask = |question| review(&reviews, &subject, question);
    // The user first and alone, so that a caller with no rights causes one review, not a thousand.
    if let Some(user) = questions.next() {
        ask(user).await?;
    }
    stream::iter(questions.map(Ok)).try_for_each_concurrent(REVIEWS_IN_FLIGHT, ask).await
}

fn questions(target: &Claims) -> Vec<ResourceAttributes> {
    let question = |group: &str, resource: &str, name: &str| ResourceAttributes {
        verb: Some("impersonate".into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        name: Some(name.into()),
        ..Default::default()
    };
    let user = match service_account(target.user().as_str()) {
        Some((namespace, name)) => {
            ResourceAttributes { namespace: Some(namespace.into()), ..question("", "serviceaccounts", name) }
        }
        None => question("", "users", target.user().as_str()),
    };
    let groups = target.groups().iter().map(|group| question("", "groups", group.as_str()));
    let uid = target.uid().map(|uid| question(AUTHENTICATION_GROUP, "uids", uid.as_str()));
    let extra = target.extra().iter().map(|(key, value)| ResourceAttributes {
        subresource: Some(key.key()),
        ..question(AUTHENTICATION_GROUP, "userextras", value.as_str())
    });
    [user].into_iter().chain(groups).chain(uid).chain(extra).collect()
}

/// As the apiserver splits it; a name that it would not split is an ordinary user's.
fn service_account(user: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    (is_dns_label(namespace) && is_dns_subdomain(name)).then_some((namespace, name))
}

async fn review(
    reviews: &Api<SubjectAccessReview>,
    subject: &SubjectAccessReviewSpec,
    question: ResourceAttributes,
) -> Result<(), Refusal> {
    let spec = SubjectAccessReviewSpec { resource_attributes: Some(question.clone()), ..subject.clone() };
    let review = SubjectAccessReview { spec, ..Default::default() };
    let unanswered = |why: String| {
        Refusal::new(
            Reason::ReviewFailed,
            format!("the impersonation is denied, as its SubjectAccessReview failed: {why}"),
        )
    };
    let answer = tokio::time::timeout(REVIEW_TIMEOUT, reviews.create(&PostParams::default(), &review)).await;
    let answer =
        answer.map_err(|_| unanswered("no answer".into()))?.map_err(|error| unanswered(describe(&error)))?;
    if answer.status.is_some_and(|status| status.allowed) {
        return Ok(());
    }
    let resource =
        [question.resource, question.subresource].into_iter().flatten().collect::<Vec<_>>().join("/");
    let (user, name) = (subject.user.as_deref().unwrap_or_default(), question.name.unwrap_or_default());
    let place =
        question.namespace.map(|namespace| format!(" in the namespace {namespace:?}")).unwrap_or_default();
    let message = format!("forbidden: user {user:?} cannot impersonate {resource} {name:?}{place}");
    Err(Refusal::new(Reason::ImpersonationDenied, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::testing::headers;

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
        ] {
            assert!(target(&headers(lines)).is_err(), "{lines:?}");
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
