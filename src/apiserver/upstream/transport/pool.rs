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
use tokio::sync::Semaphore;

use super::{
    body::OutboundBody,
    credentials::Credentials,
    error::SendError,
    host,
    host::under_prefix,
    http1::{Buffers, Http1},
    http2::{Http2, StreamBuffer},
    probe::{ConnectionProbe, WHOAMI_PATH, self_subject_review_body},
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
/// The size from which a read prefers HTTP/1.1, which is about 80 groups. Such a head does not fit in the HPACK
/// table, so HTTP/2 would Huffman-code all of it each time, which costs the apiserver more than the read itself.
const LARGE_HEAD_BYTES: usize = 16 << 10;
/// How many of those reads may wait for their response at once. A larger burst uses HTTP/2, so that it does not
/// open a connection for each request.
const MAX_LARGE_HEADS: usize = 8;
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
    /// Returns whether the request changes nothing, so that it may be repeated after a broken connection.
    fn is_read(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD) && self.connection_kind != ConnectionKind::Upgrade
    }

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
    probe: ConnectionProbe,
}

struct Connections {
    dialer: Arc<Dialer>,
    http1: Http1,
    shared: Http2,
    streaming: Http2,
    large_heads: Semaphore,
}

impl Pool {
    /// Returns a pool that runs the front-proxy probe on each new connection.
    pub fn of_front_proxy() -> Self {
        Self { probe: ConnectionProbe::FrontProxy, ..Self::default() }
    }

    /// Returns a pool that tests constrained impersonation on each new connection.
    pub fn for_constrained_impersonation() -> Self {
        Self { probe: ConnectionProbe::ConstrainedImpersonation, ..Self::default() }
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
        self.connections(dialer).http1.connect_and_probe(dialer, None).await.map(drop)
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
            large_heads: Semaphore::new(MAX_LARGE_HEADS),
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
        let mut attempts = 0;
        loop {
            attempts += 1;
            let error = match self.attempt(credentials, request, attempts > 1).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let allowed = match error {
                SendError::Unsent(_) => MAX_UNSENT_ATTEMPTS,
                SendError::Broken(_) if request.is_read() => MAX_READ_ATTEMPTS,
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
        let prefers_http1 = head_bytes > LARGE_HEAD_BYTES
            && outbound.connection_kind == ConnectionKind::Shared
            && outbound.is_read();
        let large_head = prefers_http1.then(|| self.large_heads.try_acquire().ok()).flatten();
        let http2 = match outbound.connection_kind {
            _ if large_head.is_some() => None,
            ConnectionKind::Shared => Some(&self.shared),
            ConnectionKind::Streaming => Some(&self.streaming),
            ConnectionKind::Dedicated | ConnectionKind::Upgrade => None,
        };
        if let (Some(http2), OutboundBody::Whole(body)) = (http2, &outbound.body)
            && head_bytes <= MAX_SHARED_HEAD_BYTES
            && let Some(slot) = http2.slot(&self.dialer, credentials.authorization()).await?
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
        let body = &mut outbound.body;
        let mut response = match outbound.connection_kind {
            ConnectionKind::Upgrade => Box::pin(self.http1.send_upgrade(&self.dialer, head, body)).await?,
            _ => Box::pin(self.http1.send(&self.dialer, head, body, may_reuse)).await?,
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

#[cfg(test)]
mod tests {
    use std::io;

    use futures_util::future::join_all;
    use http_body_util::{BodyExt, Full};
    use tokio::time::sleep;

    use super::*;
    use crate::{
        common::util::testing::eventually,
        net::{
            outbound::testing::InMemoryServer,
            tls::{ALPN_HTTP1, ALPN_HTTP2},
        },
    };

    struct Fixture {
        server: Arc<InMemoryServer>,
        dialer: Arc<Dialer>,
        pool: Pool,
        requests: Arc<AtomicUsize>,
    }

    impl Fixture {
        /// Starts a server that answers after a second, and that breaks the connection for the path `/break`.
        fn start(protocol: &[u8]) -> Self {
            let requests = Arc::<AtomicUsize>::default();
            let counter = requests.clone();
            let server = InMemoryServer::start(&[protocol], move |request| {
                counter.fetch_add(1, Relaxed);
                async move {
                    sleep(Duration::from_secs(1)).await;
                    match request.uri().path() {
                        "/break" => Err(io::ErrorKind::ConnectionReset.into()),
                        _ => Ok(Response::new(Full::from("ok").boxed_unsync())),
                    }
                }
            });
            let dialer = Dialer::new(&Arc::new(server.endpoint()), None);
            Self { server, dialer, pool: Pool::default(), requests }
        }

        async fn send(&self, mut request: Outbound) -> Result<(), SendError> {
            let response = self.pool.send(&self.dialer, Credentials::Own(None), &mut request).await?;
            assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "ok");
            Ok(())
        }

        async fn get(&self, kind: ConnectionKind) {
            self.send(Outbound::probe("/", kind)).await.unwrap();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_shares_connections_of_100_streams_and_spare_connections_close() {
        let fixture = Fixture::start(ALPN_HTTP2);
        join_all((0..350).map(|_| fixture.get(ConnectionKind::Shared))).await;
        assert_eq!(fixture.server.accepted(), 4);
        fixture.get(ConnectionKind::Shared).await;
        eventually(1, "only two idle connections stay", || fixture.server.open_connections() == 2).await;
    }

    #[tokio::test(start_paused = true)]
    async fn long_streams_do_not_share_a_connection_with_short_requests() {
        let fixture = Fixture::start(ALPN_HTTP2);
        for kind in [ConnectionKind::Shared, ConnectionKind::Streaming].repeat(2) {
            fixture.get(kind).await;
        }
        assert_eq!(fixture.server.accepted(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_without_http2_is_asked_for_it_once_and_idle_connections_expire() {
        let fixture = Fixture::start(ALPN_HTTP1);
        for _ in 0..3 {
            fixture.get(ConnectionKind::Shared).await;
        }
        assert_eq!((fixture.server.accepted(), fixture.pool.http1_connections_made()), (2, 1));
        eventually(45, "the idle connection closes", || fixture.server.open_connections() == 0).await;
    }

    #[tokio::test(start_paused = true)]
    async fn the_connection_of_a_refused_upgrade_is_never_reused() {
        let fixture = Fixture::start(ALPN_HTTP1);
        for kind in [ConnectionKind::Dedicated, ConnectionKind::Upgrade, ConnectionKind::Upgrade] {
            fixture.get(kind).await;
        }
        assert_eq!(fixture.server.accepted(), 3);
        eventually(1, "both connections close", || fixture.server.open_connections() == 1).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_is_retried_after_a_broken_connection_and_a_write_is_not() {
        for protocol in [ALPN_HTTP1, ALPN_HTTP2] {
            for (method, attempts) in [(Method::GET, MAX_READ_ATTEMPTS as usize), (Method::POST, 1)] {
                let fixture = Fixture::start(protocol);
                let request = Outbound { method, ..Outbound::probe("/break", ConnectionKind::Shared) };
                assert!(matches!(fixture.send(request).await, Err(SendError::Broken(_))));
                assert_eq!(fixture.requests.load(Relaxed), attempts);
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_closed_connection_is_replaced_without_failing_a_request() {
        for protocol in [ALPN_HTTP1, ALPN_HTTP2] {
            let fixture = Fixture::start(protocol);
            fixture.get(ConnectionKind::Shared).await;
            fixture.server.close_connections();
            fixture.get(ConnectionKind::Shared).await;
            assert_eq!(fixture.requests.load(Relaxed), 2);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_credential_gets_new_connections() {
        let mut fixture = Fixture::start(ALPN_HTTP2);
        fixture.get(ConnectionKind::Shared).await;
        fixture.dialer = Dialer::new(&fixture.dialer.endpoint, None);
        fixture.get(ConnectionKind::Shared).await;
        assert_eq!(fixture.server.accepted(), 2);
        eventually(1, "the old connection closes", || fixture.server.open_connections() == 1).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_response_times_out_and_a_refused_connection_fails() {
        let fixture = Fixture::start(ALPN_HTTP2);
        let timeout = Some(Duration::from_millis(500));
        let hasty = Outbound { timeout, ..Outbound::probe("/", ConnectionKind::Shared) };
        assert!(matches!(fixture.send(hasty).await, Err(SendError::Timeout(_))));
        fixture.server.refuses_connections.store(true, Relaxed);
        let dedicated = Outbound::probe("/", ConnectionKind::Dedicated);
        assert!(matches!(fixture.send(dedicated).await, Err(SendError::Connect(_))));
    }
}
