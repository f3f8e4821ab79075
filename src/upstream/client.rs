//! A `kube::Client` for the proxy's own requests, on the same credential as forwarding.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Request, header, uri::PathAndQuery};
use tower::BoxError;

use super::{
    Upstream,
    transport::{Lane, Outbound, OutboundBody, Pool},
};
use crate::util::text::{chain, clipped, printable};

const USER_AGENT: &str = concat!("ace-proxy/", env!("CARGO_PKG_VERSION"));
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

impl Upstream {
    /// Never give it a caller's request: it acts as the proxy.
    pub fn client(&self) -> kube::Client {
        let (upstream, pool) = (self.clone(), Arc::new(Pool::default()));
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let (upstream, pool) = (upstream.clone(), pool.clone());
            async move {
                let (mut head, body) = request.into_parts();
                head.headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
                let mut outbound = Outbound {
                    method: head.method,
                    path: head.uri.into_parts().path_and_query.unwrap_or(PathAndQuery::from_static("/")),
                    headers: head.headers,
                    body: OutboundBody::Whole(body.collect_bytes().await?),
                    lane: Lane::Dedicated,
                    timeout: Some(RESPONSE_TIMEOUT),
                };
                Ok::<_, BoxError>(upstream.send(&pool, None, &mut outbound).await?)
            }
        });
        kube::Client::new(service, "default")
    }
}

/// One printable line. kube's own text repeats itself, and for a decoding error may quote a hash.
pub fn describe(error: &kube::Error) -> String {
    let line = match error {
        kube::Error::Api(status) => format!("{} (HTTP {})", clipped(status.message.trim(), 500), status.code),
        kube::Error::Service(cause) => chain(&**cause),
        kube::Error::SerdeError(_) => "the answer is not the JSON that Kubernetes sends".into(),
        other => chain(other),
    };
    printable(&line)
}
