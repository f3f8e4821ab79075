//! Health checks on the TLS port, for a load balancer that has no credential.

use bytes::Bytes;
use http::{HeaderValue, Method, Response, header};

use super::state::Exchange;
use crate::{
    common::refusal::{Reason, Refusal},
    net::request::bearer::bearer_token,
};

/// Returns the proxy's own response if the request is an anonymous health check. The response has no detail,
/// because anybody can ask.
pub(super) fn answer(exchange: &Exchange) -> Option<Result<Response<Bytes>, Refusal>> {
    let Exchange { head, worker, peer, .. } = exchange;
    let asks_for_readiness = match head.uri.path() {
        "/readyz" => true,
        "/healthz" | "/livez" => false,
        _ => return None,
    };
    if !matches!(head.method, Method::GET | Method::HEAD)
        || has_credential(exchange)
        || peer.account.is_largest_consumer()
    {
        return None;
    }
    if asks_for_readiness && !worker.proxy.is_ready() {
        return Some(Err(Refusal::new(Reason::NotReady, "not ready; /readyz on the admin port says why")));
    }
    let mut response = Response::new(Bytes::from_static(b"ok"));
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Some(Ok(response))
}

/// Returns whether the request has a token, even a malformed one, or a client certificate that can
/// authenticate it.
fn has_credential(Exchange { head, peer, snapshot, now, .. }: &Exchange) -> bool {
    let takes_certificates = snapshot
        .authenticator
        .as_ref()
        .is_some_and(|authenticator| authenticator.settings.client_certificates);
    !matches!(bearer_token(&head.headers), Ok(None))
        || takes_certificates
            && matches!(peer.certificate.check(&snapshot.tls.clients, now.wall), Ok(Some(_)))
}
