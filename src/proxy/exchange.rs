//! The state of one request as it passes through the stages.

use std::sync::Arc;

use http::{Request, request::Parts};
use hyper::body::Incoming;

use super::{request_body::RequestBody, shared::Proxy, snapshot::Snapshot};
use crate::{
    audit::AuditTrail,
    budget::{Charge, costs},
    request::{Peer, RequestInfo, RequestKind},
    upstream::Forwarder,
    util::clock::Now,
};

/// The state that belongs to one worker thread.
pub struct Worker {
    pub proxy: Arc<Proxy>,
    pub(super) forwarder: Forwarder,
}

impl Worker {
    pub fn new(proxy: Arc<Proxy>) -> Self {
        Self { forwarder: proxy.forwarder.for_another_thread(), proxy }
    }
}

/// A request and everything that the stages need for it. It is boxed because every stage moves it.
pub(super) struct Exchange {
    pub head: Parts,
    pub body: RequestBody,
    pub kind: RequestKind,
    pub is_list: bool,
    pub is_for_a_container: bool,
    pub now: Now,
    pub peer: Arc<Peer>,
    pub worker: Arc<Worker>,
    pub snapshot: Arc<Snapshot>,
    pub trail: Option<AuditTrail>,
    pub charge: Charge,
}

impl Exchange {
    pub fn new(request: Request<Incoming>, worker: &Arc<Worker>, peer: &Arc<Peer>) -> Self {
        let (head, body) = request.into_parts();
        let now = Now::read();
        let snapshot = worker.proxy.snapshot();
        let info = RequestInfo::of(&head.method, &head.uri);
        let target_bytes = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        Self {
            charge: peer.account.charge(costs::REQUEST + costs::headers(&head.headers) + 2 * target_bytes),
            kind: RequestKind::of(&head, &info),
            is_list: info.verb == "list",
            is_for_a_container: info.is_for_a_container(),
            trail: snapshot.auditor.as_ref().map(|auditor| auditor.begin(&head, &info, peer, now)),
            body: RequestBody::new(body, peer),
            head,
            now,
            peer: peer.clone(),
            worker: worker.clone(),
            snapshot,
        }
    }
}
