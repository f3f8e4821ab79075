//! Taking a reply off the apiserver faster than its caller reads it.
//!
//! The apiserver has few seats, and a request keeps its own until its reply, or the start of its watch, is written.
//! A few hundred unread replies, which cost us little, would leave none for anybody else. Read ahead, they cost their
//! caller memory instead, and the budget is what deals with that.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Frame;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::paced::Paced;
use crate::{
    budget::{Charge, costs},
    upstream::PolledFrame,
};

/// The most that one reply holds. A longer one waits for its caller after all, so this is also what a seat costs.
const MAX_AHEAD_BYTES: usize = 16 << 20;

/// A reply that a task of its own is reading.
pub struct ReadAhead {
    pieces: mpsc::UnboundedReceiver<Piece>,
    _reader: AbortOnDropHandle<()>,
}

struct Piece {
    frame: Result<Frame<Bytes>, BoxError>,
    _charge: Charge,
    _room: OwnedSemaphorePermit,
}

impl ReadAhead {
    pub fn new(body: Paced) -> Self {
        let (sender, pieces) = mpsc::unbounded_channel();
        Self { pieces, _reader: AbortOnDropHandle::new(tokio::spawn(read(body, sender))) }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        Poll::Ready(ready!(self.pieces.poll_recv(cx)).map(|piece| piece.frame))
    }
}

async fn read(mut body: Paced, pieces: mpsc::UnboundedSender<Piece>) {
    let room = Arc::new(Semaphore::new(MAX_AHEAD_BYTES));
    while let Some(frame) = std::future::poll_fn(|cx| body.poll_frame(cx)).await {
        let length = frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len);
        let bytes = costs::queued_piece(length);
        let charge = body.account().charge(bytes);
        let Ok(room) = room.clone().acquire_many_owned(bytes.min(MAX_AHEAD_BYTES) as u32).await else {
            return;
        };
        let has_failed = frame.is_err();
        if pieces.send(Piece { frame, _charge: charge, _room: room }).is_err() || has_failed {
            return;
        }
    }
}
