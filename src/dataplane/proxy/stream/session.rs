//! The parts of a tunnel that are specific to an exec, attach or port-forward: listing it as a session,
//! decoding it, and recording it.

use std::{future::pending, sync::Arc};

use http::{HeaderMap, Method, header};
use parking_lot::Mutex;

use crate::{
    common::{
        refusal::Refusal,
        util::{names::replica_name, text::abridged},
    },
    dataplane::{
        audit::RequestAudit,
        authn::Caller,
        proxy::state::Exchange,
        recording::{Prepared, Recording},
        remote_command::{Decoder, Piece},
    },
    net::{
        budget::{Account, Charge, costs},
        request::{RequestInfo, RequestKind, query_flag, query_values},
    },
    resources::sessions::{OpenSessions, Session, SessionGuard},
};

const PORT_FORWARD: &str = "portforward";

/// A session whose request the apiserver has not answered yet.
pub struct PendingSession {
    session: Session,
    recording: Option<Prepared>,
}

impl PendingSession {
    /// Returns the session that an upgrade request asks for, if its path is a pod's exec, attach or
    /// port-forward.
    pub(in crate::dataplane::proxy) async fn of(
        exchange: &mut Exchange,
        caller: &Caller,
    ) -> Result<Option<Self>, Refusal> {
        let Some(mut session) = describe(exchange, caller) else { return Ok(None) };
        let Some(recorder) = exchange.snapshot.recorder.as_ref().filter(|_| session.kind != PORT_FORWARD)
        else {
            return Ok(Some(Self { session, recording: None }));
        };
        // WebSocket compression would hide the data from the recorder.
        exchange.head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        let query = exchange.head.uri.query().unwrap_or_default();
        let command: Vec<_> = query_values(query, "command").collect();
        let recording = recorder.prepare(&session, &command, query_flag(query, "tty")).await?;
        session.recording = recording.as_ref().map(|prepared| prepared.name.clone());
        Ok(Some(Self { session, recording }))
    }

    /// Returns the file name of the session's recording.
    pub fn recording(&self) -> Option<&str> {
        self.session.recording.as_deref()
    }

    /// Opens the session, given the headers of the 101 response.
    pub fn open(
        self,
        headers: &HeaderMap,
        sessions: &Arc<OpenSessions>,
        account: &Account,
    ) -> SessionObserver {
        let decoder = (self.session.kind != PORT_FORWARD).then(|| Decoder::new(headers));
        let recording = self.recording.map(|prepared| prepared.begin(account));
        let held = costs::SESSION
            + if decoder.as_ref().is_some_and(Decoder::is_spdy) { costs::DECOMPRESSOR } else { 0 };
        SessionObserver {
            listed: Some(sessions.list(self.session)),
            decoder: decoder.map(|decoder| Box::new(Mutex::new(decoder))),
            recording,
            _charge: Some(account.charge(held)),
        }
    }
}

/// Refuses a command through the kubelet's own API while recording is required. Such a command is an upgrade
/// or a POST. The path below `proxy` is not examined, because the kubelet parses it differently.
pub(in crate::dataplane::proxy) fn check_node_proxy(exchange: &Exchange) -> Result<(), Refusal> {
    let Exchange { head, kind, snapshot, audit, .. } = exchange;
    let may_run_a_command = *kind == RequestKind::Tunnel || head.method == Method::POST;
    let Some(recorder) = snapshot.recorder.as_ref().filter(|_| may_run_a_command) else { return Ok(()) };
    let info = RequestInfo::of(&head.method, &head.uri);
    if info.is_proxied() && info.object().is_some_and(|object| object.resource == "nodes") {
        recorder.check_node_proxy(&audit.as_ref().map(RequestAudit::id_text).unwrap_or_default())?;
    }
    Ok(())
}

fn describe(exchange: &Exchange, caller: &Caller) -> Option<Session> {
    let Exchange { head, peer, audit, now, .. } = exchange;
    let info = RequestInfo::of(&head.method, &head.uri);
    let object = info.object().filter(|object| object.api_group.is_empty() && object.resource == "pods")?;
    if !["exec", "attach", PORT_FORWARD].contains(&object.subresource) {
        return None;
    }
    let text = |text: &str| abridged(text).into_owned();
    let claims = caller.claims();
    Some(Session {
        id: audit.as_ref().map_or_else(|| uuid::Uuid::new_v4().to_string(), RequestAudit::id_text),
        kind: object.subresource.into(),
        user: Some(text(claims.user().as_str())),
        login_name: claims.login_name().map(text),
        acting_as: caller.acting_as().map(|target| text(target.user().as_str())),
        token_name: caller.credential().token_name().map(|name| name.as_str().into()),
        source: peer.address.to_string(),
        namespace: text(object.namespace),
        pod: text(object.name),
        container: query_values(head.uri.query().unwrap_or_default(), "container")
            .next()
            .as_deref()
            .map(text),
        started_at: now.wall,
        replica: replica_name().into(),
        recording: None,
    })
}

/// An observer of a tunnel's bytes. The default value, for a tunnel that is not a session, does nothing.
#[derive(Default)]
pub struct SessionObserver {
    listed: Option<SessionGuard>,
    decoder: Option<Box<Mutex<Decoder>>>,
    recording: Option<Recording>,
    _charge: Option<Charge>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// From the caller to the apiserver.
    Inward,
    Outward,
}

impl SessionObserver {
    pub fn see(&self, direction: Direction, bytes: &[u8]) {
        let Some(mut decoder) = self.decoder.as_deref().map(Mutex::lock) else { return };
        let record = |piece: Piece| {
            if let Some(recording) = &self.recording {
                recording.record(piece);
            }
        };
        match direction {
            Direction::Inward => decoder.inward(bytes, record),
            Direction::Outward => decoder.outward(bytes, record),
        }
        if let Some(recording) = self.recording.as_ref().filter(|_| decoder.is_malformed) {
            recording.garbled();
        }
    }

    /// Waits until the bytes that were observed may be forwarded.
    pub async fn keep_pace(&self) {
        if let Some(recording) = &self.recording {
            recording.keep_pace().await;
        }
    }

    /// Runs `question` on the decoder, or returns `None` if there is no decoder.
    pub fn ask<T>(&self, question: impl FnOnce(&mut Decoder) -> T) -> Option<T> {
        self.decoder.as_ref().map(|decoder| question(&mut decoder.lock()))
    }

    /// Waits until an administrator ends the session or its recording fails.
    pub async fn ended(&self) -> Refusal {
        let Some(listed) = &self.listed else { return pending().await };
        let Some(recording) = &self.recording else { return listed.ended().await };
        tokio::select! {
            refusal = listed.ended() => refusal,
            refusal = recording.failed() => refusal,
        }
    }

    /// Removes the session from the list and finishes its recording. `cut` is the reason if the proxy ended
    /// the session.
    pub async fn close(self, cut: Option<&Refusal>) {
        drop(self.listed);
        if let Some(recording) = self.recording {
            recording.finish(cut).await;
        }
    }
}
