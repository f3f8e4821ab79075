//! The last stage: sending the request to the apiserver and returning the response.

use std::time::Duration;

use http::{Response, StatusCode, header, uri::PathAndQuery};
use hyper::upgrade::OnUpgrade;
use tokio::{sync::OwnedSemaphorePermit, time::timeout};

use super::{
    impersonate::{Authorized, Forwarding},
    impersonated::send_impersonated,
    response_body::ResponseBody,
    state::Exchange,
    stream::{Lease, PendingSession, Reply, SessionObserver, Tunnel, check_node_proxy},
    upload::outbound_body,
    watch_end::WatchFraming,
};
use crate::{
    apiserver::upstream::{ConnectionKind, Outbound, ReplyBody},
    common::refusal::{Reason, Refusal},
    dataplane::{
        audit::RequestAudit,
        authn::{Caller, refused_by_apiserver},
    },
    net::request::{
        CallersImpersonation, NextHop, RequestInfo, RequestKind, callers_host, content_length, strip_request,
        strip_response,
    },
};

/// The largest response that is passed on without a lease.
const SMALL_REPLY_BYTES: u64 = 16 << 10;
/// The timeout for a watch's response headers, which the apiserver sends before any event.
const WATCH_HEAD_TIMEOUT: Duration = Duration::from_secs(45);

pub(super) async fn forward(request: Authorized) -> Result<Response<ResponseBody>, Refusal> {
    let (mut exchange, caller, route) = request.into_parts();
    if exchange.kind.is_stream() {
        return Box::pin(open_stream(exchange, caller, route)).await;
    }
    let list_permit = if exchange.is_list { acquire_list_permit(&exchange, &caller).await? } else { None };
    let response = send(&mut exchange, &caller, &route).await?;
    if content_length(response.headers()).is_some_and(|length| length <= SMALL_REPLY_BYTES) {
        return Ok(response.map(|body| ResponseBody::small(body, &exchange.peer)));
    }
    // The request has already been processed. If the caller has lost access meanwhile, the body is aborted.
    let lease = lease(&exchange, caller)?;
    Ok(response.map(|body| {
        ResponseBody::leased(
            Reply::with_seat(body, &exchange.peer.account, list_permit),
            &exchange.peer,
            lease,
            None,
        )
    }))
}

/// Waits until the caller has a free list permit. The limit applies before the request, because the apiserver
/// holds a seat once it has started the response.
async fn acquire_list_permit(
    exchange: &Exchange,
    caller: &Caller,
) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
    let Some(permits) = exchange.peer.account.list_permits() else { return Ok(None) };
    if let Ok(permit) = permits.clone().try_acquire_owned() {
        return Ok(Some(permit));
    }
    let waited = Box::pin(timeout(exchange.snapshot.limits.response_timeout, permits.acquire_owned())).await;
    let message = "your earlier lists have not been read within limits.responseTimeout";
    let permit = waited.map_err(|_| Refusal::new(Reason::RateLimited, message).retry_soon())?;
    Box::pin(exchange.worker.proxy.recheck(caller, &exchange.peer)).await?;
    Ok(permit.ok())
}

fn lease(exchange: &Exchange, caller: Caller) -> Result<Lease, Refusal> {
    Lease::new(
        &exchange.worker.proxy.streams,
        caller,
        &exchange.peer,
        exchange.kind,
        exchange.is_for_a_container,
    )
}

async fn open_stream(
    mut exchange: Box<Exchange>,
    caller: Caller,
    route: Forwarding,
) -> Result<Response<ResponseBody>, Refusal> {
    check_node_proxy(&exchange)?;
    let kind = exchange.kind;
    let lease = lease(&exchange, caller.clone())?;
    let client_upgrade = exchange.head.extensions.remove::<OnUpgrade>();
    let session = match kind {
        RequestKind::Tunnel => Box::pin(PendingSession::of(&mut exchange, &caller)).await?.map(Box::new),
        _ => None,
    };
    let mut response = tokio::select! {
        biased;
        refusal = lease.ended() => return Err(refusal),
        response = send(&mut exchange, &caller, &route) => response?,
    };
    if let Some(client) = client_upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let apiserver = hyper::upgrade::on(&mut response);
        let account = exchange.peer.account.clone();
        let traffic = exchange.audit.as_ref().map(RequestAudit::traffic).unwrap_or_default();
        if let Some(audit) = exchange.audit.take() {
            audit.recorded_in(session.as_ref().and_then(|session| session.recording()));
            lease.record_in(audit);
        }
        let sessions = &exchange.worker.proxy.sessions;
        let observer = session.map_or_else(SessionObserver::default, |session| {
            session.open(response.headers(), sessions, &account)
        });
        tokio::spawn(Tunnel { client, apiserver, lease, account, observer, traffic }.run());
        return Ok(response.map(|body| ResponseBody::small(body, &exchange.peer)));
    }
    let is_watch = kind == RequestKind::Watch && response.status() == StatusCode::OK;
    let watch = is_watch.then(|| WatchFraming::new(response.headers()));
    let account = &exchange.peer.account;
    Ok(response.map(|body| {
        let reply = if kind.takes_a_seat() {
            Reply::with_seat(body, account, None)
        } else {
            Reply::new(body, account)
        };
        ResponseBody::leased(reply, &exchange.peer, lease, watch)
    }))
}

async fn send(
    exchange: &mut Exchange,
    caller: &Caller,
    route: &Forwarding,
) -> Result<Response<ReplyBody>, Refusal> {
    let (mut outbound, impersonation) = outbound(exchange, caller).await?;
    if let Some(audit) = &exchange.audit
        && audit.reserve(caller.owner(), outbound.body.held()).await?
    {
        // The caller may have lost access while they waited.
        Box::pin(exchange.worker.proxy.recheck(caller, &exchange.peer)).await?;
    }
    let forwarder = &exchange.worker.forwarder;
    let sent = match route {
        Forwarding::Impersonating(identity) => send_impersonated(exchange, identity, &mut outbound).await,
        Forwarding::FrontProxy { front, caller, acting_as } => {
            forwarder.as_front_proxy(front, caller, acting_as.as_deref(), &mut outbound).await
        }
        Forwarding::PassedThrough(token) => {
            Box::pin(forwarder.pass_through(token, &impersonation, &mut outbound)).await
        }
    };
    let mut response = match sent {
        Ok(response) => response,
        Err(failure) => {
            // An upload that the proxy aborted looks like a broken connection, and the caller should learn
            // the real cause.
            Box::pin(exchange.worker.proxy.recheck(caller, &exchange.peer)).await?;
            return Err(failure);
        }
    };
    match (response.status(), route) {
        (StatusCode::SWITCHING_PROTOCOLS, _) if exchange.kind == RequestKind::Tunnel => return Ok(response),
        (StatusCode::SWITCHING_PROTOCOLS, _) => {
            return Err(Refusal::new(
                Reason::UpstreamUnreachable,
                "the apiserver switched protocols unasked",
            ));
        }
        (StatusCode::UNAUTHORIZED, Forwarding::PassedThrough(_)) => {
            response.headers_mut().append(header::WARNING, refused_by_apiserver().to_warning());
        }
        _ => {}
    }
    strip_response(response.headers_mut());
    if let Some(warning) =
        caller.credential().token().and_then(|token| token.take_expiry_warning(exchange.now))
    {
        response.headers_mut().append(header::WARNING, warning);
    }
    Ok(response)
}

async fn outbound(
    exchange: &mut Exchange,
    caller: &Caller,
) -> Result<(Outbound, CallersImpersonation), Refusal> {
    let content_length =
        exchange.body.length().filter(|_| exchange.head.headers.contains_key(header::CONTENT_LENGTH));
    let body = outbound_body(exchange, caller).await?;
    let Exchange { head, kind, peer, snapshot, audit, .. } = exchange;
    let upgrade = head.headers.get(header::UPGRADE).filter(|_| *kind == RequestKind::Tunnel).cloned();
    let connection_kind = match kind {
        RequestKind::Plain => ConnectionKind::Shared,
        RequestKind::Watch | RequestKind::Log => ConnectionKind::Streaming,
        RequestKind::Proxied => ConnectionKind::Dedicated,
        RequestKind::Tunnel => ConnectionKind::Upgrade,
    };
    let is_for_a_pod = matches!(kind, RequestKind::Proxied | RequestKind::Tunnel)
        && RequestInfo::of(&head.method, &head.uri)
            .object()
            .is_some_and(|object| object.subresource == "proxy");
    let callers_host = if is_for_a_pod { callers_host(head) } else { None };
    let (stripped, impersonation) = strip_request(std::mem::take(&mut head.headers));
    let headers = stripped.with(NextHop {
        forwarded_for: peer.forwarded_for.clone(),
        content_length,
        audit_id: audit.as_ref().map(RequestAudit::id),
        upgrade,
    });
    let outbound = Outbound {
        method: head.method.clone(),
        // Only the path is used. A host in the request target is ignored.
        path: head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/")),
        callers_host,
        headers,
        body,
        connection_kind,
        charge: Some(peer.account.charge(0)),
        timeout: match kind {
            RequestKind::Plain => Some(snapshot.limits.response_timeout),
            RequestKind::Watch => Some(WATCH_HEAD_TIMEOUT),
            RequestKind::Log | RequestKind::Proxied | RequestKind::Tunnel => None,
        },
    };
    Ok((outbound, impersonation))
}
