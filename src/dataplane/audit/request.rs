//! Building one request's audit record, from its headers to its last byte.

use std::{io, sync::Arc};

use http::{HeaderValue, Response, StatusCode, header, request::Parts};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde_json::json;

use super::{
    capture::{CapturedBody, CapturedHeaders},
    event::to_event,
    log::{AuditLog, OpenError},
    outcome::{Decision, object_name},
    queue::Reservation,
    record::{AuditRecord, Origin, RecordedRefusal, Stage, Traffic, to_line},
};
use crate::{
    common::{
        config::{Audit, AuditFormat},
        identity::Claims,
        refusal::Refusal,
        util::{clock::Now, names::replica_name, text::clipped},
    },
    dataplane::authn::Credential,
    net::{
        budget::{Charge, Owner, costs},
        request::{AUDIT_ID, Peer, RequestInfo},
    },
};

const HEADERS_LEVEL: usize = 1;
const REQUEST_BODY_LEVEL: usize = 2;
const RESPONSE_BODY_LEVEL: usize = 3;
/// How much of the URI is kept for a request that is not forwarded.
const MAX_REFUSED_URI_BYTES: usize = 1 << 10;
/// A length limit that exceeds every name that the apiserver stores.
const MAX_NAME_BYTES: usize = 2 << 10;
/// How much of a response is read to find the name of the created object.
const MAX_CREATED_BYTES: usize = 4 << 20;
const MAX_STATUS_BYTES: usize = 4 << 10;
/// The memory of an open record, excluding the request's own text.
const RECORD_BYTES: usize = 2 << 10;
/// The queue space that is reserved for the fields that a response adds to a record. A longer record is still
/// written.
const RESPONSE_BYTES: usize = 512;
const RESPONSE_BODY_BYTES: usize = 8 << 10;

/// The audit log under one version of the settings.
pub struct Auditor {
    pub log: Arc<AuditLog>,
    level: usize,
    max_body_bytes: usize,
    format: AuditFormat,
    origin: Arc<Origin>,
}

impl Auditor {
    /// Opens the log, unless the `running` auditor already has the same log open. If the cluster has no
    /// configured name, the `apiserver` address is used.
    pub fn new(
        settings: &Audit,
        apiserver: &str,
        running: Option<&Self>,
        losses: &Counter,
    ) -> Result<Self, OpenError> {
        let cluster = settings.cluster.as_deref().filter(|name| !name.is_empty()).unwrap_or(apiserver).into();
        let origin = Arc::new(Origin { cluster, replica: replica_name() });
        let log = match running.filter(|running| running.log.path == settings.path) {
            Some(running) => running.log.clone(),
            None => Arc::new(AuditLog::open(settings, origin.clone(), losses.clone())?),
        };
        log.set_style(settings.format, origin.clone());
        Ok(Self {
            log,
            level: settings.level,
            max_body_bytes: settings.max_body_bytes,
            format: settings.format,
            origin,
        })
    }

    pub fn begin(&self, head: &Parts, info: &RequestInfo, peer: &Peer, now: Now) -> RequestAudit {
        let body = |level| (self.level >= level).then(|| CapturedBody::new(info, self.max_body_bytes));
        let user_agent =
            head.headers.get(header::USER_AGENT).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let record = AuditRecord {
            timestamp: now.wall,
            // The client's `Audit-Id` is never used, because it could be chosen to match another user's
            // record.
            audit_id: uuid::Uuid::new_v4().to_string(),
            stage: Stage::Complete,
            origin: self.origin.clone(),
            source: peer.address,
            user_agent: user_agent.map(|text| clipped(&text, 256).to_owned()),
            credential: None,
            token_name: None,
            user: None,
            impersonated_user: None,
            method: head.method.to_string(),
            verb: info.verb.clone(),
            object_ref: info.object().map(|object| json!(object)),
            uri: head.uri.path_and_query().map_or("", |path| path.as_str()).to_owned(),
            status: None,
            decision: None,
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
        // A byte that is not valid UTF-8 becomes three bytes.
        let charge = peer.account.charge(RECORD_BYTES + 2 * record.uri.len() + 3 * headers);
        RequestAudit(Arc::new(Mutex::new(OpenRecord {
            charge,
            record,
            is_long_running: info.is_long_running(),
            is_for_a_pod: info.is_proxied(),
            forwarded_for: None,
            reserved: None,
            reply: None,
            is_gzipped: false,
            started: now,
            format: self.format,
            log: self.log.clone(),
        })))
    }
}

/// A handle to a request's unfinished record. The record is written when the last clone is dropped, so it is
/// written however the request ends, even by a disconnect.
#[derive(Clone)]
pub struct RequestAudit(Arc<Mutex<OpenRecord>>);

struct OpenRecord {
    record: AuditRecord,
    is_long_running: bool,
    /// Whether the response may come from a pod, a service or a node, whose text cannot be trusted.
    is_for_a_pod: bool,
    /// The owner whose share of the queue the records use. This is set just before the request is forwarded.
    forwarded_for: Option<Owner>,
    reserved: Option<Reservation>,
    /// The start of the response, which is captured at any audit level to find a created name or a decision.
    reply: Option<CapturedBody>,
    is_gzipped: bool,
    started: Now,
    format: AuditFormat,
    charge: Charge,
    log: Arc<AuditLog>,
}

impl RequestAudit {
    pub fn id(&self) -> HeaderValue {
        self.0.lock().record.audit_id.parse().expect("a UUID is ASCII")
    }

    pub fn id_text(&self) -> String {
        self.0.lock().record.audit_id.clone()
    }

    /// Returns the byte counters. A tunnel holds these and not the trail, so that it does not delay the
    /// record.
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

    /// Reserves queue space for the record of a request that is about to be forwarded with `body`. Returns
    /// whether it had to wait.
    pub async fn reserve(&self, owner: Owner, body: &[u8]) -> Result<bool, Refusal> {
        let (log, bytes) = {
            let mut open = self.0.lock();
            open.name_created_object(body);
            (open.log.clone(), open.expected_bytes())
        };
        let mut reservation = log.try_reserve(owner.clone(), bytes);
        let has_waited = reservation.is_none();
        if has_waited {
            reservation = Box::pin(log.reserve(owner.clone(), bytes)).await?;
        }
        let mut open = self.0.lock();
        open.reserved = reservation;
        open.forwarded_for = Some(owner);
        Ok(has_waited)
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
        let OpenRecord { record, reply, charge, .. } = &mut *self.0.lock();
        record.traffic.count_response(data.len());
        for body in record.response_body.iter_mut().chain(reply) {
            charge.grow(body.push(data));
        }
    }

    pub fn responded<B>(&self, response: &mut Response<B>) {
        response.headers_mut().insert(AUDIT_ID, self.id());
        let mut open = self.0.lock();
        let status = response.status();
        open.note_status(status);
        open.is_gzipped =
            response.headers().get(header::CONTENT_ENCODING).is_some_and(|coding| coding == "gzip");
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
    fn lacks_created_name(&self) -> bool {
        self.record.verb == "create"
            && self.record.object_ref.as_ref().is_some_and(|object| object["name"].is_null())
    }

    fn name_created_object(&mut self, body: &[u8]) {
        if self.lacks_created_name()
            && let (Some(object), Some(name)) = (&mut self.record.object_ref, object_name(body))
        {
            object["name"] = clipped(&name, MAX_NAME_BYTES).into();
        }
    }

    /// Estimates the length of the record.
    fn expected_bytes(&self) -> usize {
        let mut counter = ByteCounter(RESPONSE_BYTES);
        let _ = serde_json::to_writer(&mut counter, &self.record);
        let keeps_response = self.record.response_body.as_ref().is_some_and(|body| !body.is_omitted());
        counter.0 + if keeps_response { RESPONSE_BODY_BYTES } else { 0 }
    }

    fn note_status(&mut self, status: StatusCode) {
        self.record.status = Some(status.as_u16());
        let is_forbidden = status == StatusCode::FORBIDDEN;
        if self.forwarded_for.is_none() || self.record.refusal.is_some() {
            self.record.decision = is_forbidden.then_some(Decision::Forbid);
            return;
        }
        self.record.decision = Decision::of_status(status);
        if is_forbidden && !self.is_for_a_pod {
            self.reply = Some(CapturedBody::with_limit(MAX_STATUS_BYTES));
        } else if status.is_success() && self.lacks_created_name() {
            // With `generateName`, only the response has the name.
            self.reply = Some(CapturedBody::with_limit(MAX_CREATED_BYTES));
        }
    }

    fn read_response(&mut self) {
        if self.is_gzipped {
            self.record.response_body.iter_mut().chain(&mut self.reply).for_each(CapturedBody::decompress);
        }
        match self.reply.take() {
            Some(reply) if self.record.status == Some(StatusCode::FORBIDDEN.as_u16()) => {
                self.record.decision = Decision::of_forbidden(reply.kept());
            }
            Some(reply) => self.name_created_object(reply.kept()),
            None => {}
        }
    }

    fn write(&mut self) {
        // The URI of a forwarded request is never truncated, because a caller could otherwise pad the query
        // until `command` is cut off.
        if self.forwarded_for.is_none() && self.record.uri.len() > MAX_REFUSED_URI_BYTES {
            let path_bytes = self.record.uri.find('?').unwrap_or(self.record.uri.len());
            self.record.object_ref.take_if(|_| path_bytes > MAX_REFUSED_URI_BYTES);
            self.record.uri = clipped(&self.record.uri, MAX_REFUSED_URI_BYTES).to_owned();
        }
        self.record.timestamp = Timestamp::now();
        self.record.duration_ms = self.started.steady.elapsed().as_micros() as f64 / 1000.0;
        let line = match self.format {
            AuditFormat::Native => to_line(&self.record),
            AuditFormat::Kubernetes => to_line(&to_event(&self.record, self.started.wall)),
        };
        match self.forwarded_for.clone() {
            Some(owner) => self.log.add_forwarded(&self.record, line, owner, self.reserved.take()),
            None => self.log.add_refused(&self.record, line),
        }
    }
}

impl Drop for OpenRecord {
    fn drop(&mut self) {
        self.read_response();
        self.write();
    }
}

/// A writer that only counts bytes.
struct ByteCounter(usize);

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
