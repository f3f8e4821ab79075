//! Choosing a connection for a request, and trying again where that is safe.

use std::{sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderValue, Method, Request, Response,
    header::{self, MaxSizeReached},
    uri::PathAndQuery,
};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tower::BoxError;

use super::{
    body::{OutboundBody, ReplyBody},
    http1::Http1,
    http2::Http2,
};
use crate::{identity::Identity, net::Dialer};

/// A GOAWAY can turn the same request away several times when the apiserver sheds load with them.
const MAX_UNSENT_ATTEMPTS: u32 = 10;
const MAX_READ_ATTEMPTS: u32 = 3;
/// Enough for a Rancher user, the credential and `Host`, so that the map need not grow.
const SIGNATURE_NAMES: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Over soon, so it shares an HTTP/2 connection.
    Shared,
    /// May last for days, so it has an HTTP/1.1 connection to itself.
    Dedicated,
    /// Gets a new connection that is never used again. An apiserver that refuses an upgrade may
    /// already have joined the connection to a kubelet (CVE-2018-1002105).
    Upgrade,
}

pub struct Outbound {
    pub method: Method,
    pub path: PathAndQuery,
    pub headers: HeaderMap,
    pub body: OutboundBody,
    pub lane: Lane,
    /// For the response's headers.
    pub timeout: Option<Duration>,
}

/// Who a request is from, and for whom. Added to each attempt after every other header, so that
/// nothing can take it out again.
#[derive(Clone, Copy)]
pub struct Signature<'a> {
    pub authorization: Option<&'a HeaderValue>,
    pub on_behalf_of: Option<&'a Identity>,
}

impl Signature<'_> {
    fn after(self, others: &HeaderMap) -> Result<HeaderMap, MaxSizeReached> {
        let mut headers = HeaderMap::try_with_capacity(others.keys_len() + SIGNATURE_NAMES)?;
        for (name, value) in others {
            headers.try_append(name, value.clone())?;
        }
        if let Some(identity) = self.on_behalf_of {
            identity.write_headers(&mut headers)?;
        }
        if let Some(authorization) = self.authorization {
            headers.try_insert(header::AUTHORIZATION, authorization.clone())?;
        }
        Ok(headers)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("cannot connect")]
    Connect(#[source] BoxError),
    /// The apiserver is known not to have acted on the request.
    #[error("it turned the request away")]
    Unsent(#[source] BoxError),
    #[error("the connection broke before it answered")]
    Broken(#[source] BoxError),
    #[error("it did not answer within {0:?}")]
    Timeout(Duration),
    #[error("the request's path leads outside it")]
    Path,
    #[error("the request has too many headers to send")]
    Headers(#[from] MaxSizeReached),
}

/// Connections for one thread. They all come from one dialer, and are let go when another is asked for.
#[derive(Default)]
pub struct Pool(Mutex<Option<Arc<Connections>>>);

struct Connections {
    dialer: Arc<Dialer>,
    http1: Http1,
    http2: Http2,
}

impl Pool {
    pub async fn send(
        &self,
        dialer: &Arc<Dialer>,
        signature: Signature<'_>,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, SendError> {
        let connections = self.connections(dialer);
        match request.timeout {
            None => connections.send(signature, request).await,
            Some(limit) => tokio::time::timeout(limit, connections.send(signature, request))
                .await
                .unwrap_or(Err(SendError::Timeout(limit))),
        }
    }

    fn connections(&self, dialer: &Arc<Dialer>) -> Arc<Connections> {
        let mut current = self.0.lock();
        current.take_if(|connections| !Arc::ptr_eq(&connections.dialer, dialer));
        let new = || Connections { dialer: dialer.clone(), http1: Http1::default(), http2: Http2::default() };
        current.get_or_insert_with(|| Arc::new(new())).clone()
    }
}

impl Connections {
    async fn send(
        &self,
        signature: Signature<'_>,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, SendError> {
        let is_read = matches!(request.method, Method::GET | Method::HEAD) && request.lane != Lane::Upgrade;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let error = match self.attempt(signature, request, attempts > 1).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let allowed = match error {
                SendError::Unsent(_) => MAX_UNSENT_ATTEMPTS,
                SendError::Broken(_) if is_read => MAX_READ_ATTEMPTS,
                _ => 1,
            };
            if attempts >= allowed || !request.body.is_replayable() {
                return Err(error);
            }
        }
    }

    async fn attempt(
        &self,
        signature: Signature<'_>,
        outbound: &mut Outbound,
        is_retry: bool,
    ) -> Result<Response<ReplyBody>, SendError> {
        let endpoint = &self.dialer.endpoint;
        let path = under_prefix(&endpoint.prefix, &outbound.path)?;
        let mut head = Request::new(());
        *head.method_mut() = outbound.method.clone();
        *head.headers_mut() = signature.after(&outbound.headers)?;
        if let (Lane::Shared, OutboundBody::Whole(body)) = (outbound.lane, &outbound.body)
            && let Some(slot) = self.http2.slot(&self.dialer).await?
        {
            *head.uri_mut() = endpoint.url(path);
            return slot.send(head, body.clone()).await;
        }
        *head.uri_mut() = path.into();
        head.headers_mut().insert(header::HOST, endpoint.host_header.clone());
        // An idle connection may be dead, which only a request that can be repeated may risk.
        let may_reuse = outbound.body.is_replayable() && !is_retry;
        let request = head.map(|()| outbound.body.for_attempt());
        match outbound.lane {
            Lane::Upgrade => Box::pin(Http1::send_upgrade(&self.dialer, request)).await,
            _ => Box::pin(self.http1.send(&self.dialer, request, may_reuse)).await,
        }
    }
}

fn under_prefix(prefix: &str, path: &PathAndQuery) -> Result<PathAndQuery, SendError> {
    if prefix.is_empty() {
        return Ok(path.clone());
    }
    // Behind Rancher, the neighbouring prefixes are other clusters.
    if percent_decode_str(path.path()).decode_utf8_lossy().split('/').any(|segment| segment == "..") {
        return Err(SendError::Path);
    }
    format!("{prefix}{path}").try_into().map_err(|_| SendError::Path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_climb_out_of_the_servers_prefix() {
        let joined = |path| under_prefix("/k8s/clusters/a", &PathAndQuery::from_static(path)).ok();
        assert_eq!(joined("/api?x=../y").unwrap(), "/k8s/clusters/a/api?x=../y");
        assert_eq!([joined("/../b/api"), joined("/%2e%2E/b"), joined("/x/..%2f..%2fb")], [None, None, None]);
    }
}
