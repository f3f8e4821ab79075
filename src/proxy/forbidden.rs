//! Telling the proxy's lack of rights from the caller's.

use http::{Response, header};
use http_body_util::BodyExt;

use super::exchange::Exchange;
use crate::{
    refusal::{Reason, Refusal},
    request::{RequestKind, decoded_path},
    upstream::ReplyBody,
    util::text::clipped,
};

/// The longest reply that is handed over in one go.
pub(super) const SMALL_REPLY_BYTES: u64 = 16 << 10;

/// Turns a 403 for the proxy into a refusal that says so.
///
/// Callers' own `--as` never reaches the apiserver unchecked, so if it complains of impersonation,
/// it is the proxy that lacks the right. The caller should not be left to think that they do.
pub(super) async fn explain_forbidden(
    response: Response<ReplyBody>,
    exchange: &mut Exchange,
) -> Result<Response<ReplyBody>, Refusal> {
    const COMPLAINT: &str = "cannot impersonate resource ";
    // The same words can come from the caller or a pod. The fairness filter, which names its flow
    // schema, runs only once impersonation has passed.
    let may_be_an_echo = response.headers().contains_key("x-kubernetes-pf-flowschema-uid")
        || exchange.kind == RequestKind::Proxied
        || decoded_path(&exchange.head.uri).contains(COMPLAINT.trim_end());
    if may_be_an_echo || content_length(&response).is_none_or(|length| length > SMALL_REPLY_BYTES) {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let body = body.collect().await.map_err(|error| {
        Refusal::new(Reason::UpstreamUnreachable, format!("the apiserver's answer broke off: {error}"))
    })?;
    let body = body.to_bytes();
    // The text is the same in JSON and in protobuf, but for the escapes.
    let text = String::from_utf8_lossy(&body).replace('\\', "");
    let Some((_, rest)) = text.split_once(COMPLAINT) else {
        return Ok(Response::from_parts(head, body.into()));
    };
    let resource = clipped(rest.split('"').nth(1).unwrap_or_default(), 200);
    let message = format!(
        "the proxy's own credential lacks the right to impersonate {resource:?}, so it cannot act for you; \
         an administrator must grant it in RBAC"
    );
    Err(Refusal::new(Reason::ProxyRights, message))
}

pub(super) fn content_length<B>(response: &Response<B>) -> Option<u64> {
    response.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
