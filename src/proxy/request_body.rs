//! The body of a caller's request.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use crate::{
    budget::{Charge, costs},
    request::Peer,
};

/// How much of a refused body is read: more than the apiserver's own limit of 3 MiB.
const DISCARD_BYTES: usize = 4 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(5);

/// The part of a body that has yet to be read.
#[derive(Default)]
pub(super) struct RequestBody(Option<Box<Unread>>);

struct Unread {
    body: Incoming,
    peer: Arc<Peer>,
    /// Whether data may be piling up, since nothing is waiting for it.
    is_paused: bool,
    _charge: Charge,
}

impl RequestBody {
    pub(super) fn new(body: Incoming, peer: &Arc<Peer>) -> Self {
        if body.is_end_stream() {
            return Self(None);
        }
        let charge = peer.account.charge(costs::UNREAD_UPLOAD);
        let mut unread = Unread { body, peer: peer.clone(), is_paused: false, _charge: charge };
        unread.set_paused(true);
        Self(Some(Box::new(unread)))
    }

    /// How long it is, if the caller has said.
    pub(super) fn length(&self) -> Option<u64> {
        self.0.as_ref().map_or(Some(0), |unread| unread.body.size_hint().exact())
    }

    /// The next piece, or `None` at the end. Trailers are headers that nobody has checked, so they stop here.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, hyper::Error> {
        let Some(unread) = &mut self.0 else { return Ok(None) };
        let data = unread.next().await?;
        if data.is_none() {
            self.0 = None;
        }
        Ok(data)
    }
}

impl Unread {
    async fn next(&mut self) -> Result<Option<Bytes>, hyper::Error> {
        self.set_paused(false);
        let frame = self.body.frame().await;
        self.set_paused(true);
        let data = frame.transpose()?.and_then(|frame| frame.into_data().ok());
        self.peer.backlog.taken(data.as_ref().map_or(0, |data| data.len() + costs::QUEUED_FRAME));
        Ok(data)
    }

    fn set_paused(&mut self, is_paused: bool) {
        match (std::mem::replace(&mut self.is_paused, is_paused), is_paused) {
            (false, true) => self.peer.backlog.pause_reading(),
            (true, false) => self.peer.backlog.resume_reading(),
            _ => {}
        }
    }

    async fn discard(&mut self) {
        let mut discarded = 0;
        while discarded < DISCARD_BYTES
            && let Ok(Some(data)) = self.next().await
        {
            discarded += data.len();
        }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.set_paused(false);
    }
}

impl Drop for RequestBody {
    /// Discards the rest. Leaving data unread resets the connection or the stream, and the client might never see why it was refused.
    fn drop(&mut self) {
        if let Some(mut unread) = self.0.take().filter(|unread| !unread.body.is_end_stream()) {
            tokio::spawn(async move { timeout(DISCARD_TIME, unread.discard()).await });
        }
    }
}
