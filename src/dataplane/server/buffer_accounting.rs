//! Charging a connection for the buffers of hyper and h2, whose size is estimated from the connection's
//! traffic.

use std::sync::Arc;

use super::{
    frames::{DATA, END_HEADERS, FrameCursor, Mark},
    timeouts::Activity,
};
use crate::net::{
    budget::{Charge, costs},
    request::Peer,
};

pub(super) const MAX_HTTP2_STREAMS: u32 = 1000;
/// How much an HTTP/2 connection may read before it yields to other tasks. h2 decodes everything that it can
/// read before it delivers any request, and headers can decode to a hundred times their size.
const TURN_BYTES: usize = 32 << 10;
/// The same limit for an unauthenticated connection, whose burst then delays other tasks for about a
/// millisecond at a time.
const UNAUTHENTICATED_TURN_BYTES: usize = 2 << 10;
/// The size limit of one read. hyper permanently doubles its buffer whenever a read fills the buffer.
const READ_BYTES: usize = 15 << 10;
/// The size of a request head that the base charge of every connection covers.
const ORDINARY_HEAD_BYTES: usize = 4 << 10;

enum HttpVersion {
    Http1 { longest_head: usize },
    Http2 { framing: Framing, read_this_turn: usize },
}

/// The estimated state of one connection's buffers, and the charge for them.
pub(super) struct BufferAccounting {
    protocol: HttpVersion,
    peer: Arc<Peer>,
    activity: Arc<Activity>,
    max_head_bytes: usize,
    /// How many requests had been answered when the peer stopped reading.
    blocked_after: Option<usize>,
    charge: Charge,
}

impl BufferAccounting {
    pub fn new(is_http2: bool, peer: Arc<Peer>, activity: Arc<Activity>, max_head_bytes: usize) -> Self {
        let protocol = match is_http2 {
            true => HttpVersion::Http2 { framing: Framing::default(), read_this_turn: 0 },
            false => HttpVersion::Http1 { longest_head: 0 },
        };
        Self { protocol, charge: peer.account.charge(0), peer, activity, max_head_bytes, blocked_after: None }
    }

    /// Returns how many bytes may be read now.
    pub fn allowance(&self) -> usize {
        match self.protocol {
            HttpVersion::Http1 { .. } => READ_BYTES,
            HttpVersion::Http2 { read_this_turn, .. } => {
                let turn = if self.peer.account.is_authenticated() {
                    TURN_BYTES
                } else {
                    UNAUTHENTICATED_TURN_BYTES
                };
                turn.saturating_sub(read_this_turn)
            }
        }
    }

    pub fn read(&mut self, bytes: &[u8]) {
        match &mut self.protocol {
            HttpVersion::Http1 { longest_head } => {
                *longest_head =
                    self.activity.read_http1(bytes.len()).min(self.max_head_bytes).max(*longest_head);
            }
            HttpVersion::Http2 { framing, read_this_turn } => {
                *read_this_turn += bytes.len();
                self.peer.backlog.arrived(bytes.len() + framing.advance(bytes) * costs::QUEUED_FRAME);
            }
        }
    }

    pub fn wrote(&mut self, is_blocked: bool) {
        self.blocked_after =
            is_blocked.then(|| self.blocked_after.unwrap_or_else(|| self.activity.answered()));
    }

    /// Updates the charge. This is called after each poll of the connection.
    pub fn end_turn(&mut self) {
        let reading = match &mut self.protocol {
            // hyper's buffer never shrinks, and may be twice the size of its content.
            HttpVersion::Http1 { longest_head } => {
                costs::HTTP1_CONNECTION + 2 * longest_head.saturating_sub(ORDINARY_HEAD_BYTES)
            }
            HttpVersion::Http2 { framing, read_this_turn } => {
                *read_this_turn = 0;
                // h2 stops at its header limit, which counts 32 bytes for each line plus the line's text.
                let most = self.max_head_bytes / 32 * costs::HEADER_LINE;
                costs::HTTP2_CONNECTION + framing.open_block_bytes().min(most) + self.peer.backlog.settle()
            }
        };
        let writing = self.blocked_after.map_or(0, |before| {
            let queued = self.activity.answered().saturating_sub(before).min(MAX_HTTP2_STREAMS as usize);
            costs::BLOCKED_WRITER + queued * costs::QUEUED_HEAD
        });
        self.charge.resize(reading + writing);
    }
}

/// The position in a client's stream of frames, and the size of its unfinished header block.
pub struct Framing {
    cursor: FrameCursor,
    /// The bytes of a header block that h2 has started to decode and that is not complete.
    open_block: usize,
}

impl Default for Framing {
    fn default() -> Self {
        Self { cursor: FrameCursor::at_preface(), open_block: 0 }
    }
}

impl Framing {
    /// Advances over `bytes`, and returns the number of DATA frames that start in them.
    pub fn advance(&mut self, bytes: &[u8]) -> usize {
        let mut data_frames = 0;
        self.cursor.advance(bytes, |mark| match mark {
            Mark::Begun(head, _) => data_frames += usize::from(head.kind == DATA),
            Mark::Ended(head) if head.is_of_header_block() => {
                let is_last = head.flags & END_HEADERS != 0;
                self.open_block = if is_last { 0 } else { self.open_block.saturating_add(head.length) };
            }
            Mark::Ended(_) => {}
        });
        data_frames
    }

    /// Returns an upper bound on the decoded size of the unfinished header block. One byte can encode a whole
    /// header line.
    pub fn open_block_bytes(&self) -> usize {
        self.open_block.saturating_mul(costs::HEADER_LINE)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dataplane::server::frames::{CONTINUATION, HEADERS, PREFACE_BYTES};

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn frames_are_found_however_the_bytes_are_cut(
            frames in prop::collection::vec((prop::sample::select(&[DATA, HEADERS, CONTINUATION, 6]), any::<u8>(), 0..300u16), 0..12),
            piece in 1..400usize,
        ) {
            let mut bytes = vec![b'P'; PREFACE_BYTES];
            let mut open_block = 0;
            for &(kind, flags, length) in &frames {
                let [high, low] = length.to_be_bytes();
                bytes.extend([0, high, low, kind, flags, 0, 0, 0, 1]);
                bytes.resize(bytes.len() + usize::from(length), HEADERS);
                if [HEADERS, CONTINUATION].contains(&kind) {
                    open_block = if flags & END_HEADERS == 0 { open_block + usize::from(length) } else { 0 };
                }
            }
            let mut framing = Framing::default();
            let data_frames: usize = bytes.chunks(piece).map(|piece| framing.advance(piece)).sum();
            prop_assert_eq!(data_frames, frames.iter().filter(|frame| frame.0 == DATA).count());
            prop_assert_eq!(framing.open_block, open_block);
        }
    }
}
