//! The order of a request's stages. Each stage takes the type that the previous stage returns, so none can be
//! skipped.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tower::{Service, ServiceExt, service_fn};
use tracing::{info, warn};

use super::{
    authenticate::{authenticate, limit},
    forward::forward,
    impersonate::impersonate,
    probe,
    response_body::ResponseBody,
    state::{Exchange, Worker},
};
use crate::{
    common::{
        refusal::{Reason, Refusal},
        telemetry::{LogThrottle, Metrics},
    },
    net::request::{Peer, RequestKind},
};

/// Returns the service for one connection.
pub fn pipeline(
    worker: Arc<Worker>,
    peer: Arc<Peer>,
) -> impl Service<Request<Incoming>, Response = Response<ResponseBody>, Error = Infallible, Future: Send> + Clone
{
    // This is by far the largest future. Without the box, it would be copied at every step on the way to its
    // task.
    let forward = |request| Box::pin(forward(request));
    let stages = service_fn(authenticate).map_result(limit).and_then(impersonate).and_then(forward);
    service_fn(move |request| observe(stages.clone(), request, worker.clone(), peer.clone()))
}

/// Runs the stages, converts a refusal to a response, and records the result in the metrics and the audit
/// log.
///
/// Nothing is charged before the first poll. hyper creates the futures of a whole burst of requests before it
/// polls any, and the first of them may authenticate the connection.
async fn observe<S>(
    stages: S,
    request: Request<Incoming>,
    worker: Arc<Worker>,
    peer: Arc<Peer>,
) -> Result<Response<ResponseBody>, Infallible>
where
    S: Service<Box<Exchange>, Response = Response<ResponseBody>, Error = Refusal>,
{
    let exchange = Box::new(Exchange::new(request, &worker, &peer));
    let started = exchange.now.steady;
    let audit = exchange.audit.clone();
    let is_watch = exchange.kind == RequestKind::Watch;
    let metrics = &worker.proxy.metrics;
    let answer = match probe::answer(&exchange) {
        Some(answer) => answer.map(|response| response.map(|text| ResponseBody::small(text.into(), &peer))),
        None => stages.oneshot(exchange).await,
    };
    let mut response = answer.unwrap_or_else(|refusal| {
        report(&refusal, peer.address, metrics);
        if let Some(audit) = &audit {
            audit.refused(&refusal);
        }
        let refusal = if is_watch { refusal.for_a_watch() } else { refusal };
        let refusal = refusal.with_note(&worker.proxy.snapshot().refusal_note);
        let mut response = refusal.to_response().map(|status| ResponseBody::small(status.into(), &peer));
        if refusal.reason == Reason::Overloaded {
            response.extensions_mut().insert(Crowded);
        }
        response
    });
    metrics.requests.observe(response.status(), started.elapsed());
    if let Some(audit) = audit {
        audit.responded(&mut response);
        response.body_mut().record_in(audit);
    }
    Ok(response)
}

/// A response extension that marks a refusal because a resource limit was reached.
#[derive(Clone)]
pub struct Crowded;

/// There are two throttles, so that a flood of bad credentials cannot suppress the lines about the proxy's
/// own errors.
static CALLERS_FAULTS: LogThrottle = LogThrottle::per_second(5);
static OWN_FAULTS: LogThrottle = LogThrottle::per_second(1);

/// Counts a refusal, and logs it with the detail that the caller does not receive.
pub fn report(refusal: &Refusal, source: SocketAddr, metrics: &Metrics) {
    let reason = refusal.reason.label();
    let detail = refusal.detail.as_deref();
    let cause = &*refusal.message;
    metrics.refusals.inc([reason]);
    if refusal.reason.status() < StatusCode::INTERNAL_SERVER_ERROR {
        if let Some(suppressed) = CALLERS_FAULTS.admit() {
            info!(reason, %source, detail, cause, suppressed, "refused a request");
        }
    } else if let Some(suppressed) = OWN_FAULTS.admit() {
        warn!(reason, %source, detail, cause, suppressed, "could not serve a request");
    }
}
