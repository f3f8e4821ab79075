//! A `kube::Client` for the proxy's own requests, on the same credential as forwarding.

use std::sync::Arc;

use http::{HeaderValue, Request, Response, header, uri::PathAndQuery};
use kube::client::Body;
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
    /// Shared with every service that is made from this one. Each request names its own pool.
    client: kube::Client,
    pub upstream: Upstream,
    pool: Arc<Pool>,
}

impl OwnService {
    pub async fn send(&self, mut request: Request<Body>) -> kube::Result<Response<Body>> {
        request.extensions_mut().insert(self.pool.clone());
        self.client.send(request).await
    }

    /// A service that shares no connection with this one.
    pub fn with_own_connections(&self) -> Self {
        Self { pool: Arc::new(Pool::for_own_requests()), ..self.clone() }
    }

    /// How many connections it has opened. While that stays the same, it talks to the same processes.
    pub fn connections_made(&self) -> usize {
        self.pool.http1_connections_made()
    }
}

impl Upstream {
    /// A new service, for the one `k8s::Client` to wrap.
    pub fn own_service(&self) -> OwnService {
        let upstream = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let upstream = upstream.clone();
            async move {
                let (mut head, body) = request.into_parts();
                let pool = head.extensions.remove::<Arc<Pool>>().ok_or("the request names no pool")?;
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
        let pool = Arc::new(Pool::for_own_requests());
        OwnService { client: kube::Client::new(service, "default"), upstream: self.clone(), pool }
    }
}
