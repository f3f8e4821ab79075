//! Taking a reply off the apiserver faster than its caller reads it.
//!
//! The apiserver has few seats, and a request keeps its own until its reply, or the start of its watch, is written.
//! A few hundred unread replies, which cost us little, would leave none for anybody else. So they are read ahead while
//! there is memory to spare. That memory is the proxy's choice, and never counts against the caller. When there is none,
//! a reply goes at its caller's pace, and is cut only if the caller reads nothing at all.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::Frame;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::paced::Paced;
use crate::{
    budget::{Account, Charge, SpareMemory, costs},
    refusal::{Reason, Refusal},
    upstream::PolledFrame,
};

/// The most that one reply holds.
const MAX_AHEAD_BYTES: usize = 8 << 20;
/// How long a connection may take nothing while a reply that cannot be read ahead keeps a seat.
const STALL: Duration = Duration::from_secs(10);

/// A reply that a task of its own is reading.
pub struct ReadAhead {
    pieces: mpsc::UnboundedReceiver<Piece>,
    _reader: AbortOnDropHandle<()>,
}

struct Piece {
    frame: Result<Frame<Bytes>, BoxError>,
    _held: Option<(Result<SpareMemory, Charge>, OwnedSemaphorePermit)>,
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
    while let Some(frame) = poll_fn(|cx| body.poll_frame(cx)).await {
        let account = body.account();
        let bytes = costs::queued_piece(frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len));
        let memory = account.spare_memory(bytes).ok_or_else(|| account.charge(bytes));
        // Without spare memory, a piece waits until the caller has taken all those before it.
        let wanted = if memory.is_ok() { bytes.min(MAX_AHEAD_BYTES) } else { MAX_AHEAD_BYTES };
        let piece = match unless_stalled(room.clone().acquire_many_owned(wanted as u32), account).await {
            Some(Ok(permit)) => Piece { frame, _held: Some((memory, permit)) },
            _ => Piece {
                frame: Err(Refusal::new(Reason::SlowReply, "the caller reads nothing").into()),
                _held: None,
            },
        };
        let has_failed = piece.frame.is_err();
        if pieces.send(piece).is_err() || has_failed {
            return;
        }
    }
}

/// Waits for `work` for as long as the caller's connection takes some data.
async fn unless_stalled<T>(work: impl Future<Output = T>, account: &Account) -> Option<T> {
    let mut work = std::pin::pin!(work);
    loop {
        let before = account.pieces_delivered();
        match timeout(STALL, &mut work).await {
            Ok(done) => return Some(done),
            Err(_) if account.pieces_delivered() == before => return None,
            Err(_) => {}
        }
    }
}
