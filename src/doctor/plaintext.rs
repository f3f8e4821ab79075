//! Sending a plain HTTP request to a port. ace-proxy answers it with a refusal even when the TLS handshake
//! would fail.

use std::time::Duration;

use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::finding::Finding;
use crate::{
    common::refusal::{Reason, Refusal},
    net::outbound::{Endpoint, connect_tcp},
};

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_RESPONSE_BYTES: u64 = 4096;

/// Returns ace-proxy's refusal of a plain request on `stream`, or `None` if another server answers.
pub async fn refusal(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<Refusal> {
    let mut answer = String::new();
    let asking = async {
        stream.write_all(b"GET / HTTP/1.1\r\nHost: doctor\r\nConnection: close\r\n\r\n").await?;
        stream.take(MAX_RESPONSE_BYTES).read_to_string(&mut answer).await
    };
    timeout(TIMEOUT, asking).await.ok()?.ok()?;
    let status: Value = serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()?;
    Refusal::from_status(&status)
}

/// Returns a failure if ace-proxy and the load balancer in front of it disagree about the PROXY protocol.
pub async fn proxy_protocol_mismatch(check: &'static str, endpoint: &Endpoint) -> Option<Finding> {
    let stream = timeout(TIMEOUT, connect_tcp(endpoint)).await.ok()?.ok()?;
    let cause = refusal(stream).await.filter(|refusal| refusal.reason == Reason::ProxyProtocol)?;
    let remedy = "proxyProtocol.from must list exactly the load balancers that send the header: \
        correct it, or switch the header on or off at the load balancer";
    Some(Finding::fail(check, format!("{}: ace-proxy says that {cause}", endpoint.address()), remedy))
}
