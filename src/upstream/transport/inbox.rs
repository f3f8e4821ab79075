//! Buffering the data of a long-lived stream outside its shared HTTP/2 connection.
//!
//! A frame that waits inside h2 keeps a whole read buffer allocated, most of which is other streams' data,
//! and h2 does not report how many frames wait. This module copies each frame out as soon as it arrives and
//! charges for the copy. The flow-control window still opens only as the caller reads.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use h2::{FlowControl, RecvStream};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::http2::Slot;
use crate::budget::{Charge, costs};

/// The size at which a chunk stops growing, so that a slow caller receives small amounts at a time.
const PIECE_BYTES: usize = 16 << 10;

/// The data of a stream that the caller has not read yet. An idle stream holds no buffer.
pub struct Inbox {
    unread: Arc<Mutex<Unread>>,
    window: FlowControl,
    _receiver: AbortOnDropHandle<()>,
    _slot: Slot,
}

#[derive(Default)]
struct Unread {
    pieces: VecDeque<Vec<u8>>,
    end: Option<Result<(), h2::Error>>,
    reader: Option<Waker>,
    charge: Option<Charge>,
}

impl Inbox {
    pub fn new(mut stream: RecvStream, slot: Slot, charge: Option<Charge>) -> Self {
        let unread = Arc::new(Mutex::new(Unread { charge, ..Unread::default() }));
        unread.lock().update_charge();
        let window = stream.flow_control().clone();
        let receiver = AbortOnDropHandle::new(tokio::spawn(receive(stream, unread.clone())));
        Self { unread, window, _receiver: receiver, _slot: slot }
    }

    pub fn poll_data(&mut self, cx: &Context<'_>) -> Poll<Option<Result<Bytes, h2::Error>>> {
        let mut unread = self.unread.lock();
        if let Some(piece) = unread.pieces.pop_front() {
            let data = piece.into_boxed_slice();
            unread.update_charge();
            return Poll::Ready(Some(self.window.release_capacity(data.len()).map(|()| data.into())));
        }
        match &mut unread.end {
            Some(end) => Poll::Ready(std::mem::replace(end, Ok(())).err().map(Err)),
            None => {
                unread.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Unread {
    fn push(&mut self, data: &[u8]) {
        match self.pieces.back_mut() {
            Some(last) if last.len() + data.len() <= PIECE_BYTES => last.extend_from_slice(data),
            _ if data.is_empty() => {}
            _ => self.pieces.push_back(data.into()),
        }
    }

    fn update_charge(&mut self) {
        if let Some(charge) = &mut self.charge {
            charge.resize(costs::SHARED_STREAM + self.pieces.iter().map(Vec::capacity).sum::<usize>());
        }
    }
}

async fn receive(mut stream: RecvStream, unread: Arc<Mutex<Unread>>) {
    loop {
        let received = stream.data().await.transpose();
        let mut unread = unread.lock();
        match received {
            Ok(Some(data)) => unread.push(&data),
            end => unread.end = Some(end.map(drop)),
        }
        unread.update_charge();
        if let Some(reader) = unread.reader.take() {
            reader.wake();
        }
        if unread.end.is_some() {
            return;
        }
    }
}
