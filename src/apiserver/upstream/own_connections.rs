//! Connections for the requests that the proxy makes as itself.

use std::sync::Arc;

use http::{HeaderValue, Request, Response, header, uri::PathAndQuery};

use super::{
    active_credential::UpstreamError,
    handle::Upstream,
    transport::{ConnectionKind, Outbound, OutboundBody, Pool, ReplyBody},
};
use crate::net::request::strip_request;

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

    /// Returns the number of connections opened so far. While the number is unchanged, requests reach the same
    /// apiserver processes.
    pub fn connections_made(&self) -> usize {
        self.pool.http1_connections_made()
    }
}
