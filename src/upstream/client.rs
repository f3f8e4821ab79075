//! A `kube::Client` for the proxy's own requests, on the same credential as forwarding.

use std::sync::Arc;

use http::{HeaderValue, Request, header, uri::PathAndQuery};
use tower::BoxError;

use super::{
    handle::Upstream,
    transport::{Lane, Outbound, OutboundBody, Pool},
};
use crate::request::strip_request;

const USER_AGENT: &str = concat!("ace-proxy/", env!("CARGO_PKG_VERSION"));

/// A service that acts as the proxy, with connections of its own. Never give it a caller's request.
#[derive(Clone)]
pub struct OwnService {
    pub client: kube::Client,
    pub upstream: Upstream,
    pool: Arc<Pool>,
}

impl OwnService {
    /// How many connections it has opened. While that stays the same, it talks to the same processes.
    pub fn connections_made(&self) -> usize {
        self.pool.http1_connections_made()
    }
}

impl Upstream {
    /// A new service, for the one `k8s::Client` to wrap.
    pub fn own_service(&self) -> OwnService {
        let upstream = self.clone();
        let pool = Arc::new(Pool::default());
        let used = pool.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let upstream = upstream.clone();
            let pool = used.clone();
            async move {
                let (mut head, body) = request.into_parts();
                head.headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
                let mut outbound = Outbound {
                    method: head.method,
                    path: head.uri.into_parts().path_and_query.unwrap_or(PathAndQuery::from_static("/")),
                    callers_host: None,
                    headers: strip_request(head.headers).0,
                    body: OutboundBody::Whole(body.collect_bytes().await?),
                    lane: Lane::Dedicated,
                    timeout: None,
                    charge: None,
                };
                Ok::<_, BoxError>(upstream.send(&pool, None, &mut outbound).await?)
            }
        });
        OwnService { client: kube::Client::new(service, "default"), upstream: self.clone(), pool }
    }
}
