//! Connections for the requests that the proxy makes as itself.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Request, Response, header, uri::PathAndQuery};
use http_body_util::{BodyExt, Limited};

use super::{
    active_credential::UpstreamError,
    handle::Upstream,
    transport::{
        ConnectionKind, Outbound, OutboundBody, Pool, ReplyBody, VERSION_PATH, impersonation_probe_identity,
        validate_impersonation,
    },
};
use crate::{common::identity::ImpersonationMode, net::request::strip_request};

const MAX_PROBE_BYTES: usize = 16 << 10;
const USER_AGENT: &str = concat!("ace-proxy/", env!("CARGO_PKG_VERSION"));

/// A connection pool on which requests run with the proxy's own permissions. It must never carry a caller's
/// request. Clones share the pool.
#[derive(Clone)]
pub struct OwnConnections {
    pub upstream: Upstream,
    pool: Arc<Pool>,
}

impl OwnConnections {
    pub fn new(upstream: &Upstream) -> Self {
        Self { upstream: upstream.clone(), pool: Arc::new(Pool::for_own_requests()) }
    }

    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<ReplyBody>, UpstreamError> {
        let (mut head, body) = request.into_parts();
        head.headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        let mut outbound = Outbound {
            method: head.method,
            path: head.uri.into_parts().path_and_query.unwrap_or(PathAndQuery::from_static("/")),
            callers_host: None,
            headers: strip_request(head.headers).0,
            body: OutboundBody::Whole(body.into()),
            connection_kind: ConnectionKind::Dedicated,
            timeout: None,
            charge: None,
        };
        // The future is boxed so that it does not enlarge the future of every watch.
        Box::pin(self.upstream.send(&self.pool, None, &mut outbound)).await
    }

    /// Sends a constrained request as a user who has no permissions, and returns the response's headers.
    pub async fn probe_constrained_impersonation(&self) -> Result<HeaderMap, UpstreamError> {
        let identity = impersonation_probe_identity();
        let on_behalf_of = Some((&identity, ImpersonationMode::Constrained));
        let mut request = Outbound::probe(VERSION_PATH, ConnectionKind::Dedicated);
        let (head, body) = self.upstream.send(&self.pool, on_behalf_of, &mut request).await?.into_parts();
        // The connection is reused only if the body has been read.
        let _ = Limited::new(body, MAX_PROBE_BYTES).collect().await;
        validate_impersonation(head.status, &head.headers)?;
        Ok(head.headers)
    }

    /// Returns the number of connections opened so far. While the number is unchanged, requests reach the same
    /// apiserver processes.
    pub fn connections_made(&self) -> usize {
        self.pool.http1_connections_made()
    }
}
