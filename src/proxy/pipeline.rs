//! The stages of a request, in order. Each takes what the one before has established.

use std::{convert::Infallible, sync::Arc};

use http::{Request, Response};
use hyper::body::Incoming;
use tower::{Service, ServiceExt, service_fn};

use super::{
    authenticate::{authenticate, limit},
    exchange::{Exchange, Worker},
    forward::forward,
    impersonate::impersonate,
    report::report,
    request_body::RequestBody,
    response_body::ResponseBody,
};
use crate::{
    refusal::Refusal,
    request::{Peer, RequestInfo, RequestKind},
    util::clock::Now,
};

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
        let now = Now::read();
        let snapshot = worker.proxy.snapshot();
        let info = RequestInfo::of(&head.method, &head.uri);
        let kind = RequestKind::of(&head, &info);
        let trail = snapshot.auditor.as_ref().map(|auditor| auditor.begin(&head, &info, &peer, now));
        let exchange = Exchange {
            head,
            body: RequestBody::new(body),
            kind,
            now,
            peer: peer.clone(),
            worker: worker.clone(),
            snapshot,
            trail,
        };
        observe(stages.clone(), Box::new(exchange))
    })
}

/// Runs the stages, turns a refusal into a response, and counts and records either.
async fn observe<S>(stages: S, exchange: Box<Exchange>) -> Result<Response<ResponseBody>, Infallible>
where
    S: Service<Box<Exchange>, Response = Response<ResponseBody>, Error = Refusal>,
{
    let started = exchange.now.steady;
    let source = exchange.peer.address;
    let worker = exchange.worker.clone();
    let trail = exchange.trail.clone();
    let metrics = &worker.proxy.metrics;
    let mut response = stages.oneshot(exchange).await.unwrap_or_else(|refusal| {
        report(&refusal, source, metrics);
        if let Some(trail) = &trail {
            trail.refused(&refusal);
        }
        refusal.to_response().map(|status| ResponseBody::small(status.into()))
    });
    metrics.requests.observe(response.status(), started.elapsed());
    if let Some(trail) = trail {
        trail.responded(&mut response);
        response.body_mut().record_in(trail);
    }
    Ok(response)
}
