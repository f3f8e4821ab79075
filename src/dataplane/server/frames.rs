//! Finding the frame boundaries in one direction of an HTTP/2 connection (RFC 9113, section 4.1).

pub const PREFACE_BYTES: usize = 24;
pub const HEAD_BYTES: usize = 9;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;

#[derive(Clone, Copy)]
pub struct FrameHead {
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

impl FrameHead {
    fn parse([a, b, c, kind, flags, stream @ ..]: [u8; HEAD_BYTES]) -> Self {
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        Self { length, kind, flags, stream: u32::from_be_bytes(stream) & 0x7fff_ffff }
    }

    pub fn is_of_header_block(self) -> bool {
        matches!(self.kind, HEADERS | CONTINUATION)
    }
}

/// Encodes a frame.
pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// A frame boundary in the bytes that were passed to [`FrameCursor::advance`].
pub enum Mark {
    /// A frame's header is complete, and its payload starts at this offset.
    Begun(FrameHead, usize),
    Ended(FrameHead),
}

/// A position in a stream of frames.
#[derive(Default)]
pub struct FrameCursor {
    head: [u8; HEAD_BYTES],
    head_filled: usize,
    payload_left: usize,
}

impl FrameCursor {
    /// Returns a cursor at the start of a client's stream. The connection preface is treated as the payload
    /// of an empty frame.
    pub fn at_preface() -> Self {
        Self { head: [0; HEAD_BYTES], head_filled: HEAD_BYTES, payload_left: PREFACE_BYTES }
    }

    pub fn is_between_frames(&self) -> bool {
        self.head_filled == 0
    }

    /// Advances over `bytes`, and calls `visit` at each frame boundary.
    pub fn advance(&mut self, bytes: &[u8], mut visit: impl FnMut(Mark)) {
        let mut at = 0;
        while at < bytes.len() {
            if self.head_filled < HEAD_BYTES {
                let part = (bytes.len() - at).min(HEAD_BYTES - self.head_filled);
                self.head[self.head_filled..][..part].copy_from_slice(&bytes[at..][..part]);
                self.head_filled += part;
                at += part;
                if self.head_filled < HEAD_BYTES {
                    break;
                }
                let head = FrameHead::parse(self.head);
                self.payload_left = head.length;
                visit(Mark::Begun(head, at));
            }
            let skipped = (bytes.len() - at).min(self.payload_left);
            self.payload_left -= skipped;
            at += skipped;
            if self.payload_left == 0 {
                self.head_filled = 0;
                visit(Mark::Ended(FrameHead::parse(self.head)));
            }
        }
    }
}
