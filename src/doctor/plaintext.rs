//! Asking a port in plain HTTP. ace-proxy answers that even where it refuses to shake hands, and says why.

use std::time::Duration;

use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::finding::Finding;
use crate::{
    net::{Endpoint, connect_tcp},
    refusal::REFUSAL_PREFIX,
};

const PATIENCE: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: u64 = 4096;

/// Why ace-proxy refuses a plain request on `stream`. `None` if it is not ace-proxy that answers.
pub async fn refusal(mut stream: TcpStream) -> Option<String> {
    let mut answer = String::new();
    let asking = async {
        stream.write_all(b"GET / HTTP/1.1\r\nHost: doctor\r\nConnection: close\r\n\r\n").await?;
        stream.take(MAX_ANSWER_BYTES).read_to_string(&mut answer).await
    };
    timeout(PATIENCE, asking).await.ok()?.ok()?;
    let status: Value = serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()?;
    status["message"].as_str()?.strip_prefix(REFUSAL_PREFIX).map(String::from)
}

/// The failure, if ace-proxy and whatever stands before it disagree about the PROXY protocol.
pub async fn proxy_protocol_mismatch(check: &'static str, endpoint: &Endpoint) -> Option<Finding> {
    let stream = timeout(PATIENCE, connect_tcp(endpoint)).await.ok()?.ok()?;
    let cause = refusal(stream).await.filter(|cause| cause.contains("PROXY protocol"))?;
    let remedy = "proxyProtocol.from must list exactly the load balancers that send the header: \
        correct it, or switch the header on or off at the load balancer";
    Some(Finding::fail(check, format!("{}: ace-proxy says that {cause}", endpoint.address()), remedy))
}
