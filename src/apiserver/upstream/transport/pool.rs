//! Choosing a connection for a request, and retrying the request when that is safe.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{
    HeaderMap, HeaderValue, Method, Request, Response, header,
    uri::{Authority, PathAndQuery},
};
use parking_lot::Mutex;

use super::{
    body::OutboundBody,
    credentials::Credentials,
    error::SendError,
    host,
    host::under_prefix,
    http1::{Buffers, Http1},
    http2::{Http2, StreamBuffer},
    probe::{FrontProxyProbe, WHOAMI_PATH, self_subject_review_body},
    reply::{ReplyBody, ReplySource},
};
use crate::net::{
    budget::{Charge, costs},
    outbound::Dialer,
    request::{Stripped, strip_request},
};

/// The maximum number of attempts for a request that the apiserver did not process. An apiserver that sheds
/// load with GOAWAY can reject the same request several times.
const MAX_UNSENT_ATTEMPTS: u32 = 10;
const MAX_READ_ATTEMPTS: u32 = 3;
const REPLY_WINDOW: u32 = 512 << 10;
const STREAMING_WINDOW: u32 = 256 << 10;
/// The largest request head that is sent on a shared connection, which is about 700 groups. If headers far
/// exceed its limit, the apiserver closes the HTTP/2 connection with all of its requests.
const MAX_SHARED_HEAD_BYTES: usize = 160 << 10;
/// The apiserver's limit on the size of a request head.
const MAX_HEAD_BYTES: usize = 1 << 20;
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout of a SelfSubjectReview, during which the apiserver may itself wait for a token webhook.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(35);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionKind {
    /// A short request, which shares an HTTP/2 connection.
    Shared,
    /// A watch or a log, which may last for days and shares an HTTP/2 connection with other long streams.
    Streaming,
    /// A request that has an HTTP/1.1 connection to itself.
    Dedicated,
    /// An upgrade, which gets a new connection that is never reused. An apiserver that refuses an upgrade may
    /// already have joined the connection to a kubelet (CVE-2018-1002105).
    Upgrade,
}

pub struct Outbound {
    pub method: Method,
    pub path: PathAndQuery,
    /// The caller's `Host`, for a request to a pod or a service that builds its links from that header.
    pub callers_host: Option<Authority>,
    pub headers: Stripped,
    pub body: OutboundBody,
    pub connection_kind: ConnectionKind,
    /// The timeout for the response's headers.
    pub timeout: Option<Duration>,
    /// The charge for the memory that sending a caller's request needs.
    pub charge: Option<Charge>,
}

impl Outbound {
    fn hold(&mut self, bytes: usize) {
        if let Some(charge) = &mut self.charge {
            charge.resize(bytes);
        }
    }

    /// Returns a GET without a body, which tests whether the apiserver accepts a credential.
    pub fn probe(path: &'static str, connection_kind: ConnectionKind) -> Self {
        Self {
            method: Method::GET,
            path: PathAndQuery::from_static(path),
            callers_host: None,
            headers: strip_request(HeaderMap::new()).0,
            body: OutboundBody::default(),
            connection_kind,
            timeout: Some(PROBE_TIMEOUT),
            charge: None,
        }
    }

    /// Returns a SelfSubjectReview, which asks the apiserver who the sender is.
    pub fn self_subject_review() -> Self {
        let headers =
            HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        Self {
            method: Method::POST,
            headers: strip_request(headers).0,
            body: OutboundBody::Whole(self_subject_review_body().to_string().into()),
            timeout: Some(REVIEW_TIMEOUT),
            ..Self::probe(WHOAMI_PATH, ConnectionKind::Shared)
        }
    }
}

/// The connections of one thread. All come from one dialer, and they are dropped when a request uses a
/// different dialer.
#[derive(Default)]
pub struct Pool {
    current: Mutex<Option<Arc<Connections>>>,
    http1_dials: Arc<AtomicUsize>,
    http1_buffers: Buffers,
    probe: FrontProxyProbe,
}

struct Connections {
    dialer: Arc<Dialer>,
    http1: Http1,
    shared: Http2,
    streaming: Http2,
}

impl Pool {
    /// Returns a pool that runs the front-proxy probe on each new connection.
    pub fn of_front_proxy() -> Self {
        Self { probe: FrontProxyProbe::FrontProxy, ..Self::default() }
    }

    /// Returns a pool for the proxy's own lists, watches and writes.
    pub fn for_own_requests() -> Self {
        Self { http1_buffers: Buffers::Small, ..Self::default() }
    }

    pub async fn send(
        &self,
        dialer: &Arc<Dialer>,
        credentials: Credentials<'_>,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, SendError> {
        let connections = self.connections(dialer);
        match request.timeout {
            None => connections.send(credentials, request).await,
            Some(limit) => tokio::time::timeout(limit, connections.send(credentials, request))
                .await
                .unwrap_or(Err(SendError::Timeout(limit))),
        }
    }

    /// Opens a connection, probes it, and closes it.
    pub async fn probe_new_connection(&self, dialer: &Arc<Dialer>) -> Result<(), SendError> {
        self.connections(dialer).http1.connect_and_probe(dialer).await.map(drop)
    }

    pub fn http1_connections_made(&self) -> usize {
        self.http1_dials.load(Relaxed)
    }

    fn connections(&self, dialer: &Arc<Dialer>) -> Arc<Connections> {
        let mut current = self.current.lock();
        current.take_if(|connections| !Arc::ptr_eq(&connections.dialer, dialer));
        let new = || Connections {
            dialer: dialer.clone(),
            http1: Http1::new(self.http1_dials.clone(), self.http1_buffers, self.probe),
            shared: Http2::new(REPLY_WINDOW, self.probe),
            streaming: Http2::new(STREAMING_WINDOW, self.probe),
        };
        current.get_or_insert_with(|| Arc::new(new())).clone()
    }
}

impl Connections {
    async fn send(
        &self,
        credentials: Credentials<'_>,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, SendError> {
        let is_read = matches!(request.method, Method::GET | Method::HEAD)
            && request.connection_kind != ConnectionKind::Upgrade;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let error = match self.attempt(credentials, request, attempts > 1).await {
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
        credentials: Credentials<'_>,
        outbound: &mut Outbound,
        is_retry: bool,
    ) -> Result<Response<ReplyBody>, SendError> {
        let endpoint = &self.dialer.endpoint;
        let path = under_prefix(&endpoint.prefix, &outbound.path)?;
        let mut head = Request::new(());
        *head.method_mut() = outbound.method.clone();
        *head.headers_mut() = credentials.added_to(&outbound.headers)?;
        let head_bytes = costs::headers(head.headers());
        if head_bytes > MAX_SHARED_HEAD_BYTES && http1_bytes(head.headers()) > MAX_HEAD_BYTES {
            return Err(SendError::TooLarge);
        }
        // The headers exist twice: as a map and in encoded form.
        outbound.hold(2 * head_bytes);
        let http2 = match outbound.connection_kind {
            ConnectionKind::Shared => Some(&self.shared),
            ConnectionKind::Streaming => Some(&self.streaming),
            ConnectionKind::Dedicated | ConnectionKind::Upgrade => None,
        };
        if let (Some(http2), OutboundBody::Whole(body)) = (http2, &outbound.body)
            && head_bytes <= MAX_SHARED_HEAD_BYTES
            && let Some(slot) = http2.slot(&self.dialer).await?
        {
            *head.uri_mut() = endpoint.url(path);
            let response = slot.send(head, body.clone()).await?;
            return Ok(response.map(|body| match outbound.connection_kind {
                ConnectionKind::Streaming => {
                    let charge = outbound.charge.as_ref().map(|charge| charge.account().charge(0));
                    ReplyBody(ReplySource::Buffered(StreamBuffer::new(body.stream, body.slot, charge)))
                }
                _ => ReplyBody(ReplySource::Http2(body)),
            }));
        }
        outbound.hold(2 * head_bytes + costs::UPSTREAM_CONNECTION);
        *head.uri_mut() = path.into();
        head.headers_mut().insert(header::HOST, host::to_send(endpoint, outbound.callers_host.as_ref()));
        if !outbound.body.is_replayable() && !head.headers().contains_key(header::CONTENT_LENGTH) {
            // hyper assumes that a GET has no body unless this header is set.
            head.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        // An idle connection may be dead, so only a request that can be retried may use one.
        let may_reuse = outbound.body.is_replayable() && !is_retry;
        let request = head.map(|()| outbound.body.for_attempt());
        let mut response = match outbound.connection_kind {
            ConnectionKind::Upgrade => Box::pin(self.http1.send_upgrade(&self.dialer, request)).await?,
            _ => Box::pin(self.http1.send(&self.dialer, request, may_reuse)).await?,
        };
        if let Some(callers_host) = &outbound.callers_host {
            host::keep_redirect_here(endpoint, callers_host, response.headers_mut());
        }
        Ok(response.map(|body| ReplyBody(ReplySource::Http1(body))))
    }
}

fn http1_bytes(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len()).sum()
}
