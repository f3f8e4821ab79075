//! Distinguishing a 403 for the proxy's missing permission from a 403 for the caller's.

use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, json};

use super::state::Exchange;
use crate::{
    apiserver::{
        client::Reviewer,
        upstream::{
            ConnectionKind, Forwarder, Outbound, UpstreamError, VERSION_PATH, has_passed_flow_control,
        },
    },
    common::{
        identity::{Identity, ImpersonationMode},
        refusal::{Reason, Refusal},
    },
    net::request::RequestInfo,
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

/// Examines a 403 with these `headers` in the legacy mode, and fails if the proxy lacked a permission. The caller
/// must not be led to think that they lack one.
///
/// The response's body is never read, because a pod or an aggregated API can answer with any text, including
/// text that the caller chose. Instead, the proxy sends another request as the same identity, to a path that
/// only the apiserver answers.
pub(super) async fn check_own_permissions(
    exchange: &Exchange,
    identity: &Identity,
    headers: &HeaderMap,
    constrained_was_refused: bool,
) -> Result<(), Refusal> {
    if has_passed_flow_control(headers) {
        return Ok(());
    }
    let mode = ImpersonationMode::Legacy;
    let Some(refusal) = try_to_impersonate(&exchange.worker.forwarder, identity, mode).await else {
        return Ok(());
    };
    if constrained_was_refused && let Some(named) = missing_constrained_permission(exchange, identity).await {
        return Err(named);
    }
    let resource = match refusal {
        ImpersonationRefusal::OfResource(resource) => Some(resource),
        ImpersonationRefusal::Unspecified => {
            find_refused_resource(&exchange.worker.proxy.reviewer, identity, mode).await
        }
    };
    let what = resource.map_or("one of your groups or extras".into(), |resource| format!("{resource:?}"));
    Err(lacks_permission(&format!("to impersonate {what}")))
}

/// Returns whether a 403 with these `headers` refuses the constrained impersonation itself.
pub(super) async fn constrained_was_refused(
    exchange: &Exchange,
    identity: &Identity,
    headers: &HeaderMap,
    has_flow_control: bool,
) -> bool {
    if has_passed_flow_control(headers) {
        return false;
    }
    // Nothing but impersonation answers 403 before API Priority and Fairness. This holds even if a load balancer
    // sends each request to another apiserver.
    (has_flow_control && exchange.kind.takes_a_seat())
        || refused_request_verb(exchange).await.is_some()
        || try_to_impersonate(&exchange.worker.forwarder, identity, ImpersonationMode::Constrained)
            .await
            .is_some()
}

/// Returns a refusal that names the permission that a constrained request lacks, if RBAC shows one.
pub(super) async fn missing_constrained_permission(
    exchange: &Exchange,
    identity: &Identity,
) -> Option<Refusal> {
    if let Some(verb) = refused_request_verb(exchange).await {
        return Some(lacks_permission(&format!("{verb:?} for this request")));
    }
    let mode = ImpersonationMode::Constrained;
    let resource = find_refused_resource(&exchange.worker.proxy.reviewer, identity, mode).await?;
    Some(lacks_permission(&format!("to impersonate {resource:?} (the verb {})", mode.verb())))
}

fn lacks_permission(permission: &str) -> Refusal {
    let message = format!(
        "the proxy's own credential lacks the permission {permission}, so it cannot act for you; \
         an administrator must grant it in RBAC"
    );
    Refusal::new(Reason::ProxyRights, message)
}

/// Returns the `impersonate-on` verb that the request needs, if RBAC denies that verb to the proxy.
async fn refused_request_verb(exchange: &Exchange) -> Option<String> {
    let reviewer = &exchange.worker.proxy.reviewer;
    let info = RequestInfo::of(&exchange.head.method, &exchange.head.uri);
    let verb = format!("impersonate-on:user-info:{}", info.verb);
    let is_allowed = match info.object() {
        Some(object) => {
            let attributes = json!({
                "verb": verb, "group": object.api_group, "namespace": object.namespace, "resource": object.resource,
                "subresource": object.subresource, "name": object.name,
            });
            reviewer.allows_self(attributes).await
        }
        None => reviewer.allows_self_on_path(&verb, &info.path).await,
    };
    (!is_allowed.ok()?).then_some(verb)
}

/// Sends a harmless request as `identity`, and returns the apiserver's refusal to impersonate, if there is one.
async fn try_to_impersonate(
    forwarder: &Forwarder,
    identity: &Identity,
    mode: ImpersonationMode,
) -> Option<ImpersonationRefusal> {
    let mut request = Outbound::probe(VERSION_PATH, ConnectionKind::Shared);
    let response = match forwarder.impersonating(identity, mode, &mut request).await {
        Err(UpstreamError::NotConstrained) => return Some(ImpersonationRefusal::Unspecified),
        sent => sent.ok()?,
    };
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
        let resource = message.rsplit_once(CANNOT_IMPERSONATE).and_then(|(_, rest)| rest.split('"').next());
        // Without those words, the message is about the constrained mode, which may not be the cause.
        return Some(resource.map_or(ImpersonationRefusal::Unspecified, |resource| {
            ImpersonationRefusal::OfResource(resource.to_owned())
        }));
    }
    // A refusal of the path itself quotes the caller's name, which could contain these words.
    let is_about_the_caller = message.contains("\" cannot get path \"");
    (message.contains(CANNOT_IMPERSONATE_ON) && !is_about_the_caller)
        .then_some(ImpersonationRefusal::Unspecified)
}

/// Asks the apiserver which resource the proxy may not impersonate. One value of each resource is tried, because
/// a user can have hundreds of groups.
async fn find_refused_resource(
    reviewer: &Reviewer,
    identity: &Identity,
    mode: ImpersonationMode,
) -> Option<String> {
    let mut permissions = identity.permissions_to_impersonate(mode);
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
        let constrained = r#"users "a" is forbidden: User "p" cannot impersonate:user-info resource "users""#;
        assert!(matches!(
            parse(constrained, json!({"kind": "users"})),
            Some(ImpersonationRefusal::Unspecified)
        ));
        let imitation = r#"forbidden: User "a\" cannot impersonate-on:" cannot get path "/version""#;
        assert!(parse(imitation, json!({})).is_none());
    }
}
