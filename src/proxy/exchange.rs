//! A request on its way through the stages.

use std::sync::Arc;

use http::request::Parts;

use super::{request_body::RequestBody, shared::Proxy, snapshot::Snapshot};
use crate::{
    audit::AuditTrail,
    request::{Peer, RequestKind},
    upstream::Forwarder,
    util::clock::Now,
};

/// What one thread has to itself.
pub struct Worker {
    pub proxy: Arc<Proxy>,
    pub(super) forwarder: Forwarder,
}

impl Worker {
    pub fn new(proxy: Arc<Proxy>) -> Self {
        Self { forwarder: proxy.forwarder.for_another_thread(), proxy }
    }
}

/// A request, and all that the stages need for it. It is boxed, as every stage hands it on.
pub(super) struct Exchange {
    pub head: Parts,
    pub body: RequestBody,
    pub kind: RequestKind,
    pub now: Now,
    pub peer: Arc<Peer>,
    pub worker: Arc<Worker>,
    pub snapshot: Arc<Snapshot>,
    pub trail: Option<AuditTrail>,
}
