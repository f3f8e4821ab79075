//! Telling the proxy's lack of rights from the caller's.

use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;

use crate::{
    refusal::{Reason, Refusal},
    upstream::{Delegation, Forwarder, Lane, Outbound},
};

const COMPLAINT: &str = "cannot impersonate resource \"";
const MAX_STATUS_BYTES: usize = 16 << 10;

/// Looks into a 403 with these `headers`, and fails if it was the proxy that lacked a right. The caller should not
/// be left to think that they do.
///
/// A pod or an aggregated API can answer in any words, and a caller can have theirs repeated. So the reply is
/// never read. The apiserver is asked again instead, as the same identity, for something that only it answers.
pub(super) async fn check_own_rights(
    headers: &HeaderMap,
    forwarder: &Forwarder,
    delegation: &Delegation,
) -> Result<(), Refusal> {
    // The fairness filter, which names its flow schema, runs only once impersonation has passed.
    if headers.contains_key("x-kubernetes-pf-flowschema-uid") {
        return Ok(());
    }
    let Some(resource) = refused_resource(forwarder, delegation).await else { return Ok(()) };
    let message = format!(
        "the proxy's own credential lacks the right to impersonate {resource:?}, so it cannot act for you; \
         an administrator must grant it in RBAC"
    );
    Err(Refusal::new(Reason::ProxyRights, message))
}

/// The resource that the proxy may not impersonate for `delegation`, if there is one.
async fn refused_resource(forwarder: &Forwarder, delegation: &Delegation) -> Option<String> {
    let response =
        forwarder.forward(delegation, &mut Outbound::probe("/version", Lane::Shared)).await.ok()?;
    if response.status() != StatusCode::FORBIDDEN {
        return None;
    }
    let body = Limited::new(response.into_body(), MAX_STATUS_BYTES).collect().await.ok()?.to_bytes();
    let status: Value = serde_json::from_slice(&body).ok()?;
    // A refusal of the path itself is about no kind.
    status["details"]["kind"].as_str()?;
    // The last such words: the value that was refused comes before them.
    let (_, rest) = status["message"].as_str()?.rsplit_once(COMPLAINT)?;
    Some(rest.split('"').next()?.to_owned())
}
