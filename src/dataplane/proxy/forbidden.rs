//! Distinguishing a 403 for the proxy's missing permission from a 403 for the caller's.

use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;

use crate::{
    apiserver::{
        client::Reviewer,
        upstream::{ConnectionKind, Delegation, Forwarder, Outbound},
    },
    common::{
        identity::Identity,
        refusal::{Reason, Refusal},
    },
};

const CANNOT_IMPERSONATE: &str = "cannot impersonate resource \"";
/// The wording since Kubernetes 1.36, which tries constrained impersonation first and reports only that
/// failure.
const CANNOT_IMPERSONATE_ON: &str = "\" cannot impersonate-on:";
const MAX_STATUS_BYTES: usize = 16 << 10;

/// The apiserver's refusal to let the proxy impersonate a caller.
enum ImpersonationRefusal {
    OfResource(String),
    Unspecified,
}

/// Examines a 403 with these `headers`, and fails if the proxy lacked a permission. The caller must not be
/// led to think that they lack one.
///
/// The response's body is never read, because a pod or an aggregated API can answer with any text, including
/// text that the caller chose. Instead, the proxy sends another request as the same identity, to a path that
/// only the apiserver answers.
pub(super) async fn check_own_permissions(
    headers: &HeaderMap,
    forwarder: &Forwarder,
    reviewer: &Reviewer,
    identity: &Identity,
) -> Result<(), Refusal> {
    // API Priority and Fairness sets this header, and it runs only after impersonation has succeeded.
    if headers.contains_key("x-kubernetes-pf-flowschema-uid") {
        return Ok(());
    }
    let resource = match try_to_impersonate(forwarder, identity).await {
        None => return Ok(()),
        Some(ImpersonationRefusal::OfResource(resource)) => Some(resource),
        Some(ImpersonationRefusal::Unspecified) => find_refused_resource(reviewer, identity).await,
    };
    let what = resource.map_or("one of your groups or extras".into(), |resource| format!("{resource:?}"));
    let message = format!(
        "the proxy's own credential lacks the permission to impersonate {what}, so it cannot act for you; \
         an administrator must grant it in RBAC"
    );
    Err(Refusal::new(Reason::ProxyRights, message))
}

/// Sends a harmless request as `identity`, and returns the apiserver's refusal to impersonate, if there is one.
async fn try_to_impersonate(forwarder: &Forwarder, identity: &Identity) -> Option<ImpersonationRefusal> {
    let delegation = Delegation::Impersonating(identity.clone());
    let response = forwarder
        .forward(&delegation, &mut Outbound::probe("/version", ConnectionKind::Shared))
        .await
        .ok()?;
    if response.status() != StatusCode::FORBIDDEN {
        return None;
    }
    let body = Limited::new(response.into_body(), MAX_STATUS_BYTES).collect().await.ok()?.to_bytes();
    parse_refusal(&serde_json::from_slice(&body).ok()?)
}

fn parse_refusal(status: &Value) -> Option<ImpersonationRefusal> {
    let message = status["message"].as_str()?;
    if status["details"]["kind"].is_string() {
        // The last match is used, because the refused value comes earlier in the message and could contain
        // these words.
        let (_, rest) = message.rsplit_once(CANNOT_IMPERSONATE)?;
        return Some(ImpersonationRefusal::OfResource(rest.split('"').next()?.to_owned()));
    }
    // A refusal of the path itself quotes the caller's name, which could contain these words.
    let is_about_the_caller = message.contains("\" cannot get path \"");
    (message.contains(CANNOT_IMPERSONATE_ON) && !is_about_the_caller)
        .then_some(ImpersonationRefusal::Unspecified)
}

/// Asks the apiserver which resource the proxy may not impersonate. One value of each resource is tried, because
/// a user can have hundreds of groups.
async fn find_refused_resource(reviewer: &Reviewer, identity: &Identity) -> Option<String> {
    let mut permissions = identity.permissions_to_impersonate();
    permissions.dedup_by_key(|(resource, _)| resource.clone());
    for (resource, attributes) in permissions {
        if !reviewer.allows_self(attributes).await.ok()? {
            return Some(resource);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_wordings_are_recognized_and_a_users_name_cannot_imitate_them() {
        let parse =
            |message: &str, details: Value| parse_refusal(&json!({"message": message, "details": details}));
        let older =
            r#"groups "a" is forbidden: User "p" cannot impersonate resource "groups" in API group """#;
        assert!(matches!(
            parse(older, json!({"kind": "groups"})),
            Some(ImpersonationRefusal::OfResource(resource)) if resource == "groups"
        ));
        let newer = r#"forbidden: User "p" cannot impersonate-on:user-info:get path "/version""#;
        assert!(matches!(parse(newer, json!({})), Some(ImpersonationRefusal::Unspecified)));
        let imitation = r#"forbidden: User "a\" cannot impersonate-on:" cannot get path "/version""#;
        assert!(parse(imitation, json!({})).is_none());
    }
}
