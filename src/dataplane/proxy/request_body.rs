//! The body of a caller's request.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use crate::net::{
    budget::{Charge, costs},
    request::Peer,
};

/// How much of a refused request's body is read and discarded. This is more than the apiserver's own limit of
/// 3 MiB.
const DISCARD_BYTES: usize = 4 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(5);

/// The unread part of a request body.
#[derive(Default)]
pub(super) struct RequestBody(Option<Box<Unread>>);

struct Unread {
    body: Incoming,
    peer: Arc<Peer>,
    /// Whether nothing is waiting for data, so that data may be accumulating in h2.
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

    /// Returns the body's length, if the caller has declared it.
    pub(super) fn length(&self) -> Option<u64> {
        self.0.as_ref().map_or(Some(0), |unread| unread.body.size_hint().exact())
    }

    /// Returns the next chunk, or `None` at the end. Trailers are dropped, because they are headers that have
    /// not been checked.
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
    /// Discards the rest of the body. Unread data would reset the connection or the stream, and the client
    /// might never see the refusal.
    fn drop(&mut self) {
        if let Some(mut unread) = self.0.take().filter(|unread| !unread.body.is_end_stream()) {
            tokio::spawn(async move { timeout(DISCARD_TIME, unread.discard()).await });
        }
    }
}
