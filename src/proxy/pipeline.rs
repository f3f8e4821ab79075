//! The stages of a request, in order. Each takes what the one before has established.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use http::{Method, Request, Response, StatusCode, request::Parts};
use hyper::body::Incoming;
use tower::{Service, ServiceExt, service_fn};
use tracing::{info, warn};

use super::{
    Proxy, Snapshot, forward::forward, impersonate::impersonate, request_body::RequestBody,
    response_body::ResponseBody,
};
use crate::{
    audit::AuditTrail,
    authn::Caller,
    identity::Identity,
    refusal::{Reason, Refusal},
    request::{Peer, RequestKind, bearer::bearer_token},
    telemetry::{LogThrottle, METRICS},
    upstream::Forwarder,
    util::clock::Now,
};

/// Apart, so that a flood of bad logins cannot hide the proxy's own trouble.
static CALLERS_FAULTS: LogThrottle = LogThrottle::per_second(5);
static OWN_FAULTS: LogThrottle = LogThrottle::per_second(1);

/// What one thread has to itself.
pub struct Worker {
    pub proxy: Arc<Proxy>,
    pub(super) forwarder: Forwarder,
}

impl Worker {
    pub fn new(proxy: Arc<Proxy>) -> Self {
        Self { forwarder: Forwarder::new(proxy.upstream.clone()), proxy }
    }
}

/// A request on its way. Boxed, as every stage hands it on.
pub(super) struct Exchange {
    pub head: Parts,
    pub body: RequestBody,
    pub kind: RequestKind,
    pub now: Now,
    pub peer: Arc<Peer>,
    pub worker: Arc<Worker>,
    pub snapshot: Arc<Snapshot>,
    pub trail: Option<AuditTrail>,
}

pub(super) struct Authenticated {
    pub exchange: Box<Exchange>,
    pub caller: Caller,
}

pub(super) struct Authorized {
    pub exchange: Box<Exchange>,
    pub caller: Caller,
    /// Set if RBAC has allowed the caller's `--as`.
    pub acting_as: Option<Identity>,
}

/// The service for one connection.
pub fn pipeline(
    worker: Arc<Worker>,
    peer: Arc<Peer>,
) -> impl Service<Request<Incoming>, Response = Response<ResponseBody>, Error = Infallible, Future: Send> + Clone
{
    // By far the largest future. Unboxed, it would be copied at every step on the way to its task.
    let forward = |request| Box::pin(forward(request));
    let stages = service_fn(authenticate).map_result(limit).and_then(impersonate).and_then(forward);
    service_fn(move |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let (now, snapshot, kind) = (Now::read(), worker.proxy.snapshot(), RequestKind::of(&head));
        let trail = snapshot.auditor.as_ref().map(|auditor| auditor.begin(&head, kind, &peer, now));
        let (body, peer, worker) = (RequestBody::new(body), peer.clone(), worker.clone());
        observe(stages.clone(), Box::new(Exchange { head, body, kind, now, peer, worker, snapshot, trail }))
    })
}

/// Around all stages: turns a refusal into a response, and counts and records either.
async fn observe<S>(stages: S, exchange: Box<Exchange>) -> Result<Response<ResponseBody>, Infallible>
where
    S: Service<Box<Exchange>, Response = Response<ResponseBody>, Error = Refusal>,
{
    let (started, source, trail) = (exchange.now.steady, exchange.peer.address, exchange.trail.clone());
    let mut response = stages.oneshot(exchange).await.unwrap_or_else(|refusal| {
        report(&refusal, source);
        trail.iter().for_each(|trail| trail.refused(&refusal));
        refusal.to_response().map(|status| ResponseBody::small(status.into()))
    });
    METRICS.requests.observe(response.status(), started.elapsed());
    if let Some(trail) = trail {
        trail.responded(&mut response);
    }
    Ok(response)
}

/// Counts a refusal, and logs it with what the caller was not told.
pub fn report(refusal: &Refusal, source: SocketAddr) {
    let (reason, detail, cause) = (refusal.reason.label(), refusal.detail.as_deref(), &*refusal.message);
    METRICS.refusals.get_or_create(&[("reason", reason)]).inc();
    if refusal.reason.status() < StatusCode::INTERNAL_SERVER_ERROR {
        if let Some(suppressed) = CALLERS_FAULTS.admit() {
            info!(reason, %source, detail, cause, suppressed, "refused a request");
        }
    } else if let Some(suppressed) = OWN_FAULTS.admit() {
        warn!(reason, %source, detail, cause, suppressed, "could not serve a request");
    }
}

async fn authenticate(exchange: Box<Exchange>) -> Result<Authenticated, Refusal> {
    let Exchange { head, snapshot, peer, now, .. } = &*exchange;
    check_form(&exchange)?;
    let authenticator = snapshot.authenticator()?;
    let certificate = peer.certificate.check(&snapshot.tls.clients, now.wall)?;
    let token = bearer_token(&head.headers)?;
    let caller = authenticator.authenticate(token.as_deref(), certificate, *now).await?;
    exchange.trail.iter().for_each(|trail| trail.authenticated(&caller));
    Ok(Authenticated { exchange, caller })
}

/// What can be refused before anyone is known.
fn check_form(Exchange { head, peer, snapshot, .. }: &Exchange) -> Result<(), Refusal> {
    let limits = &snapshot.limits;
    if peer.is_surplus {
        let message =
            format!("too many connections: the limit is {} (limits.maxConnections)", limits.max_connections);
        return Err(Refusal::new(Reason::Overloaded, message));
    }
    if head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
        > limits.max_header_bytes
    {
        let message =
            format!("the headers are over {} bytes (limits.maxHeaderBytes)", limits.max_header_bytes);
        return Err(Refusal::new(Reason::HeadersTooLarge, message));
    }
    // CONNECT asks for a tunnel to somewhere else, and TRACE would echo the proxy's credential.
    if matches!(head.method, Method::CONNECT | Method::TRACE) {
        return Err(Refusal::new(Reason::MethodNotAllowed, format!("{} is not forwarded", head.method)));
    }
    let is_escape =
        |rest: &[u8]| rest.get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    let path = head.uri.path().as_bytes();
    if !path.starts_with(b"/") || !path.split(|&byte| byte == b'%').skip(1).all(is_escape) {
        return Err(Refusal::new(Reason::BadRequest, "the request's target is not a well-formed path"));
    }
    Ok(())
}

fn limit(request: Result<Authenticated, Refusal>) -> Result<Authenticated, Refusal> {
    let request = request?;
    if let Some(rate_limit) = &request.exchange.snapshot.rate_limit {
        rate_limit.check(&request.caller, &request.exchange.peer)?;
    }
    Ok(request)
}
