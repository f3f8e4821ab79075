//! An audit record in ace-proxy's native format.

use std::{
    borrow::Cow,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{
    capture::{CapturedBody, CapturedHeaders},
    outcome::Decision,
};
use crate::common::identity::{Name, UserInfo};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AuditRecord {
    pub timestamp: Timestamp,
    pub audit_id: String,
    pub stage: Stage,
    #[serde(flatten)]
    pub origin: Arc<Origin>,
    pub source: SocketAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_name: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<UserInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonated_user: Option<UserInfo>,
    pub method: String,
    pub verb: Cow<'static, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_ref: Option<Value>,
    pub uri: String,
    /// The status code, which is null if the client disconnected before the response.
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<RecordedRefusal>,
    pub duration_ms: f64,
    #[serde(flatten)]
    pub traffic: Arc<Traffic>,
    /// The name of the file that the session is recorded in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_headers: Option<CapturedHeaders>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_headers: Option<CapturedHeaders>,
    #[serde(skip_serializing_if = "CapturedBody::is_absent")]
    pub request_body: Option<CapturedBody>,
    #[serde(skip_serializing_if = "CapturedBody::is_absent")]
    pub response_body: Option<CapturedBody>,
}

/// The cluster and the replica that wrote a record.
#[derive(Serialize)]
pub(super) struct Origin {
    pub cluster: String,
    pub replica: &'static str,
}

/// Serializes `value` as one line of the log.
pub(super) fn to_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("a record has only text keys");
    line.push(b'\n');
    line
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stage {
    /// The only record of a request that is not a stream.
    Complete,
    Start,
    End,
}

#[derive(Serialize)]
pub(super) struct RecordedRefusal {
    pub reason: &'static str,
    pub message: Cow<'static, str>,
    pub detail: Option<Box<str>>,
}

/// The number of bytes in a request's bodies, or sent through its tunnel.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub(super) request_bytes: AtomicU64,
    pub(super) response_bytes: AtomicU64,
}

impl Traffic {
    pub fn count_request(&self, bytes: usize) {
        self.request_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn count_response(&self, bytes: usize) {
        self.response_bytes.fetch_add(bytes as u64, Relaxed);
    }
}
