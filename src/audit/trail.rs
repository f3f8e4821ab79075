//! One request's audit record, from its first header to its last byte.

use std::sync::Arc;

use http::{HeaderValue, Response, header, request::Parts};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::value::to_raw_value;

use super::{
    capture::{CapturedBody, CapturedHeaders},
    event::to_event,
    record::{AuditRecord, RecordedRefusal, Stage, Traffic},
    writer::AuditLog,
};
use crate::{
    authn::Credential,
    budget::{Charge, costs},
    config::AuditFormat,
    identity::Claims,
    refusal::Refusal,
    request::{AUDIT_ID, Peer, RequestInfo},
    util::{clock::Now, text::clipped},
};

const HEADERS_LEVEL: usize = 1;
const REQUEST_BODY_LEVEL: usize = 2;
const RESPONSE_BODY_LEVEL: usize = 3;
const MAX_TEXT_BYTES: usize = 8 << 10;
/// What an open record holds, beside the request's own text.
const RECORD_BYTES: usize = 2 << 10;

pub struct Auditor {
    pub log: Arc<AuditLog>,
    pub level: usize,
    pub max_body_bytes: usize,
    pub format: AuditFormat,
}

impl Auditor {
    pub fn begin(&self, head: &Parts, info: &RequestInfo, peer: &Peer, now: Now) -> AuditTrail {
        let body = |level| (self.level >= level).then(|| CapturedBody::new(info, self.max_body_bytes));
        let user_agent =
            head.headers.get(header::USER_AGENT).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let record = AuditRecord {
            timestamp: now.wall,
            // Never the client's, which could be made to match somebody else's record.
            audit_id: uuid::Uuid::new_v4().to_string(),
            stage: Stage::Complete,
            source: peer.address,
            user_agent: user_agent.map(|text| clipped(&text, 256).to_owned()),
            credential: None,
            token_name: None,
            user: None,
            impersonated_user: None,
            method: head.method.to_string(),
            verb: info.verb.clone(),
            object_ref: info.object().and_then(|object| to_raw_value(&object).ok()),
            uri: head.uri.path_and_query().map_or("", |path| path.as_str()).to_owned(),
            status: None,
            refusal: None,
            duration_ms: 0.0,
            traffic: Arc::default(),
            recording: None,
            request_headers: (self.level >= HEADERS_LEVEL).then(|| CapturedHeaders::new(&head.headers)),
            response_headers: None,
            request_body: body(REQUEST_BODY_LEVEL),
            response_body: body(RESPONSE_BODY_LEVEL),
        };
        let headers = record.request_headers.as_ref().map_or(0, |_| costs::headers(&head.headers));
        // A byte that is not UTF-8 becomes three.
        let charge = peer.account.charge(RECORD_BYTES + 2 * record.uri.len() + 3 * headers);
        AuditTrail(Arc::new(Mutex::new(OpenRecord {
            charge,
            record,
            is_long_running: info.is_long_running(),
            started: now,
            format: self.format,
            log: self.log.clone(),
        })))
    }
}

/// A request's record while it is being made. It is written when the last clone is dropped, so no
/// way of ending a request, a hang-up included, goes unrecorded.
#[derive(Clone)]
pub struct AuditTrail(Arc<Mutex<OpenRecord>>);

struct OpenRecord {
    record: AuditRecord,
    is_long_running: bool,
    started: Now,
    format: AuditFormat,
    charge: Charge,
    log: Arc<AuditLog>,
}

impl AuditTrail {
    pub fn id(&self) -> HeaderValue {
        self.0.lock().record.audit_id.parse().expect("a UUID is ASCII")
    }

    pub fn id_text(&self) -> String {
        self.0.lock().record.audit_id.clone()
    }

    /// The counts, for a tunnel: it must not keep the record from being written.
    pub fn traffic(&self) -> Arc<Traffic> {
        self.0.lock().record.traffic.clone()
    }

    pub fn recorded_in(&self, file: Option<&str>) {
        self.0.lock().record.recording = file.map(String::from);
    }

    pub fn authenticated(&self, credential: &Credential) {
        let record = &mut self.0.lock().record;
        record.credential = Some(credential.kind());
        record.token_name = credential.token_name().cloned();
        record.user = Some(credential.user_info());
    }

    pub fn impersonating(&self, target: &Claims) {
        let record = &mut self.0.lock().record;
        record.impersonated_user = record.user.as_ref().map(|user| user.impersonating(target));
    }

    pub fn refused(&self, refusal: &Refusal) {
        let Refusal { reason, message, detail, .. } = refusal.clone();
        self.0.lock().record.refusal = Some(RecordedRefusal { reason: reason.label(), message, detail });
    }

    pub fn request_data(&self, data: &[u8]) {
        let OpenRecord { record, charge, .. } = &mut *self.0.lock();
        record.traffic.count_request(data.len());
        if let Some(body) = &mut record.request_body {
            charge.grow(body.push(data));
        }
    }

    pub fn response_data(&self, data: &[u8]) {
        let OpenRecord { record, charge, .. } = &mut *self.0.lock();
        record.traffic.count_response(data.len());
        if let Some(body) = &mut record.response_body {
            charge.grow(body.push(data));
        }
    }

    pub fn responded<B>(&self, response: &mut Response<B>) {
        response.headers_mut().insert(AUDIT_ID, self.id());
        let mut open = self.0.lock();
        let status = response.status();
        open.record.status = Some(status.as_u16());
        open.record.response_headers =
            open.record.request_headers.as_ref().map(|_| CapturedHeaders::new(response.headers()));
        if status.is_informational() || open.is_long_running && status.is_success() {
            open.record.stage = Stage::Start;
            open.write();
            open.record.stage = Stage::End;
        }
    }
}

impl OpenRecord {
    fn write(&mut self) {
        let is_strangers = self.record.credential.is_none();
        // Only a stranger's: whoever gets in could pad a query until its `command` is cut off.
        if is_strangers && self.record.uri.len() > MAX_TEXT_BYTES {
            self.record.uri = clipped(&self.record.uri, MAX_TEXT_BYTES).to_owned();
            self.record.object_ref = None;
        }
        self.record.timestamp = Timestamp::now();
        self.record.duration_ms = self.started.steady.elapsed().as_micros() as f64 / 1000.0;
        let line = match self.format {
            AuditFormat::Native => serde_json::to_vec(&self.record),
            AuditFormat::Kubernetes => serde_json::to_vec(&to_event(&self.record, self.started.wall)),
        };
        self.log.offer(line.expect("a record has only text keys"), is_strangers);
    }
}

impl Drop for OpenRecord {
    fn drop(&mut self) {
        self.write();
    }
}
