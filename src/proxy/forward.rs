//! The last stage: to the apiserver and back.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Response, StatusCode, header, uri::PathAndQuery};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;

use super::{
    pipeline::{Authorized, Exchange},
    request_body::payload,
    response_body::ResponseBody,
    stream::{Lease, tunnel},
};
use crate::{
    audit::AUDIT_ID,
    authn::Caller,
    identity::Identity,
    refusal::{Reason, Refusal},
    request::{RequestKind, X_FORWARDED_FOR, decoded_path, strip_request, strip_response},
    upstream::{Lane, Outbound, ReplyBody},
    util::text::clipped,
};

const SMALL_REPLY_BYTES: u64 = 16 << 10;
/// The apiserver sends a watch's headers before any event.
const WATCH_HEAD_TIMEOUT: Duration = Duration::from_secs(45);

pub(super) async fn forward(request: Authorized) -> Result<Response<ResponseBody>, Refusal> {
    let Authorized { mut exchange, caller, acting_as } = request;
    if exchange.kind.is_stream() {
        return Box::pin(open_stream(exchange, caller, acting_as)).await;
    }
    let response = send(&mut exchange, &caller, acting_as.as_ref()).await?;
    if content_length(&response).is_some_and(|length| length <= SMALL_REPLY_BYTES) {
        return Ok(response.map(ResponseBody::small));
    }
    // The request has been carried out. If its caller lost access meanwhile, the body is cut.
    let lease = Lease::new(&exchange.worker.proxy, caller, &exchange.peer, exchange.kind);
    Ok(response.map(|body| ResponseBody::leased(body, lease, false)))
}

async fn open_stream(
    mut exchange: Box<Exchange>,
    caller: Caller,
    acting_as: Option<Identity>,
) -> Result<Response<ResponseBody>, Refusal> {
    let (proxy, kind) = (Arc::clone(&exchange.worker.proxy), exchange.kind);
    proxy.streams.check_room(exchange.snapshot.limits.max_streams)?;
    let lease = Lease::new(&proxy, caller.clone(), &exchange.peer, kind);
    let client_upgrade = exchange.head.extensions.remove::<OnUpgrade>();
    let mut response = tokio::select! {
        biased;
        refusal = lease.ended() => return Err(refusal),
        response = send(&mut exchange, &caller, acting_as.as_ref()) => response?,
    };
    if let Some(client) = client_upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        exchange.trail.take().into_iter().for_each(|trail| lease.record_in(trail));
        tokio::spawn(tunnel::run(client, hyper::upgrade::on(&mut response), lease));
        return Ok(response.map(ResponseBody::small));
    }
    let headers = response.headers();
    let is_json_watch = kind == RequestKind::Watch
        && response.status() == StatusCode::OK
        && !headers.contains_key(header::CONTENT_ENCODING)
        && headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|value| value.as_bytes().starts_with(b"application/json"));
    Ok(response.map(|body| ResponseBody::leased(body, lease, is_json_watch)))
}

async fn send(
    exchange: &mut Exchange,
    caller: &Caller,
    acting_as: Option<&Identity>,
) -> Result<Response<ReplyBody>, Refusal> {
    let mut outbound = outbound(exchange, caller).await?;
    let forwarder = &exchange.worker.forwarder;
    let sent = match caller {
        Caller::Known { identity, .. } => {
            forwarder.forward(acting_as.unwrap_or(identity), &mut outbound).await
        }
        Caller::Passthrough(token) => Box::pin(forwarder.pass_through(token, &mut outbound)).await,
    };
    // An upload that we cut looks like a broken connection; the caller should hear the true cause.
    let mut response = sent
        .map_err(|failure| exchange.worker.proxy.recheck(caller, &exchange.peer).err().unwrap_or(failure))?;
    match (response.status(), caller) {
        (StatusCode::SWITCHING_PROTOCOLS, _) if exchange.kind == RequestKind::Tunnel => return Ok(response),
        (StatusCode::SWITCHING_PROTOCOLS, _) => {
            return Err(Refusal::new(
                Reason::UpstreamUnreachable,
                "the apiserver switched protocols unasked",
            ));
        }
        (StatusCode::FORBIDDEN, Caller::Known { .. }) => {
            response = Box::pin(explain_forbidden(response, exchange)).await?
        }
        (StatusCode::UNAUTHORIZED, Caller::Passthrough(_)) => {
            let why = Refusal::new(
                Reason::ForeignToken,
                "the token was passed through, and the apiserver refused it",
            );
            response.headers_mut().append(header::WARNING, why.to_warning());
        }
        _ => {}
    }
    strip_response(response.headers_mut());
    Ok(response)
}

async fn outbound(exchange: &mut Exchange, caller: &Caller) -> Result<Outbound, Refusal> {
    let body = payload(exchange, caller).await?;
    let Exchange { head, kind, peer, snapshot, trail, .. } = exchange;
    let mut headers = std::mem::take(&mut head.headers);
    let upgrade = (*kind == RequestKind::Tunnel).then(|| headers.get(header::UPGRADE).cloned()).flatten();
    let declared_length = headers.contains_key(header::CONTENT_LENGTH);
    strip_request(&mut headers, matches!(caller, Caller::Passthrough(_)));
    headers.insert(X_FORWARDED_FOR, peer.forwarded_for.clone());
    if let Some(length) = http_body::Body::size_hint(&body).exact().filter(|_| declared_length) {
        headers.insert(header::CONTENT_LENGTH, length.into());
    }
    if let Some(trail) = trail {
        headers.insert(AUDIT_ID, trail.id());
    }
    let lane = match upgrade {
        Some(protocol) => {
            headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            headers.insert(header::UPGRADE, protocol);
            Lane::Upgrade
        }
        None if kind.is_stream() => Lane::Dedicated,
        None => Lane::Shared,
    };
    Ok(Outbound {
        method: head.method.clone(),
        // Only the path is taken: a host in the request's target counts for nothing.
        path: head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/")),
        headers,
        body,
        lane,
        timeout: match kind {
            RequestKind::Plain => Some(snapshot.limits.response_timeout),
            RequestKind::Watch => Some(WATCH_HEAD_TIMEOUT),
            RequestKind::Log | RequestKind::Proxied | RequestKind::Tunnel => None,
        },
    })
}

/// Callers' own `--as` never reaches the apiserver unchecked, so if it complains of impersonation,
/// it is the proxy that lacks the right. The caller should not be left to think that they do.
async fn explain_forbidden(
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

fn content_length<B>(response: &Response<B>) -> Option<u64> {
    response.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
