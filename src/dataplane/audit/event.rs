//! Converting an audit record to an `audit.k8s.io/v1` Event. Fields that an Event lacks become annotations.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{
    capture::CapturedBody,
    record::{AuditRecord, Stage},
    summary::Summary,
};
use crate::common::{
    identity::{AUTHENTICATED_GROUP, UserInfo},
    refusal::REFUSAL_PREFIX,
};

pub(super) const ANNOTATION_PREFIX: &str = "ace-proxy.internal/";
const DECISION: &str = "authorization.k8s.io/decision";

pub(super) fn to_event(record: &AuditRecord, received_at: Timestamp) -> Value {
    let is_kept = |body: &Option<CapturedBody>| body.as_ref().is_some_and(|body| !body.is_omitted());
    let level = match (is_kept(&record.request_body), is_kept(&record.response_body)) {
        (_, true) => "RequestResponse",
        (true, false) => "Request",
        (false, false) => "Metadata",
    };
    let mut event = json!({
        "kind": "Event",
        "apiVersion": "audit.k8s.io/v1",
        "level": level,
        "auditID": record.audit_id,
        "stage": if record.stage == Stage::Start { "ResponseStarted" } else { "ResponseComplete" },
        "requestURI": record.uri,
        "verb": record.verb,
        "user": record.user.as_ref().map_or(json!({}), as_rbac_sees),
        "impersonatedUser": record.impersonated_user.as_ref().map(as_rbac_sees),
        "sourceIPs": [record.source.ip()],
        "userAgent": record.user_agent,
        "objectRef": record.object_ref,
        "responseStatus": response_status(record),
        "requestObject": record.request_body.as_ref().and_then(CapturedBody::to_object),
        "responseObject": record.response_body.as_ref().and_then(CapturedBody::to_object),
        "requestReceivedTimestamp": format!("{received_at:.6}"),
        "stageTimestamp": format!("{:.6}", record.timestamp),
    });
    event["annotations"] = annotations(record, &event).into();
    if let Some(decision) = record.decision {
        event["annotations"][DECISION] = json!(decision);
    }
    if let Some(fields) = event.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    event
}

/// Converts a summary to an Event without a request, so that a parser of Events accepts every line.
pub(super) fn summary_to_event(summary: &Summary) -> Value {
    let annotations = as_annotations([
        ("cluster", json!(summary.origin.cluster)),
        ("replica", json!(summary.origin.replica)),
        ("stage", json!(summary.stage)),
        ("omitted", json!(summary.omitted)),
    ]);
    json!({
        "kind": "Event",
        "apiVersion": "audit.k8s.io/v1",
        "level": "Metadata",
        "auditID": summary.audit_id,
        "stage": "ResponseComplete",
        "requestURI": "",
        "verb": "",
        "user": {},
        "requestReceivedTimestamp": format!("{:.6}", summary.omitted.from),
        "stageTimestamp": format!("{:.6}", summary.timestamp),
        "annotations": annotations,
    })
}

/// Returns the `UserInfo` with the group `system:authenticated`, which the apiserver adds.
fn as_rbac_sees(user: &UserInfo) -> Value {
    let mut user = json!(user);
    if let Some(groups) = user["groups"].as_array_mut()
        && !groups.contains(&AUTHENTICATED_GROUP.into())
    {
        groups.push(AUTHENTICATED_GROUP.into());
    }
    user
}

fn response_status(record: &AuditRecord) -> Option<Value> {
    let mut status = json!({"metadata": {}, "code": record.status?});
    if let Some(refusal) = &record.refusal {
        status["status"] = "Failure".into();
        status["message"] = format!("{REFUSAL_PREFIX}{}", refusal.message).into();
    }
    Some(status)
}

fn annotations(record: &AuditRecord, event: &Value) -> Map<String, Value> {
    let unless_whole = |body: &Option<CapturedBody>, field: &str| match event[field] {
        Value::Null if !CapturedBody::is_absent(body) => json!(body),
        _ => Value::Null,
    };
    let refusal = record.refusal.as_ref();
    as_annotations([
        ("cluster", json!(record.origin.cluster)),
        ("replica", json!(record.origin.replica)),
        ("credential", json!(record.credential)),
        ("token-name", json!(record.token_name)),
        ("refusal", json!(refusal.map(|refusal| refusal.reason))),
        ("refusal-detail", json!(refusal.and_then(|refusal| refusal.detail.as_ref()))),
        ("request-bytes", json!(record.traffic.request_bytes)),
        ("response-bytes", json!(record.traffic.response_bytes)),
        ("recording", json!(record.recording)),
        ("request-headers", json!(record.request_headers)),
        ("response-headers", json!(record.response_headers)),
        ("request-body", unless_whole(&record.request_body, "requestObject")),
        ("response-body", unless_whole(&record.response_body, "responseObject")),
    ])
}

fn as_annotations<const N: usize>(values: [(&str, Value); N]) -> Map<String, Value> {
    let present = values.into_iter().filter(|(_, value)| !value.is_null());
    let as_text = |value: Value| if value.is_string() { value } else { value.to_string().into() };
    present.map(|(key, value)| (format!("{ANNOTATION_PREFIX}{key}"), as_text(value))).collect()
}
