//! Following the frames of an HTTP/2 connection, to know what h2 is holding. It does not say.

use crate::budget::costs;

const PREFACE_BYTES: usize = 24;
const HEAD_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

/// The position in a client's stream of frames (RFC 9113, 4.1).
pub struct Framing {
    head: [u8; HEAD_BYTES],
    head_filled: usize,
    payload_left: usize,
    /// The bytes of a header block that h2 has begun to decode, and whose end has not come.
    open_block: usize,
}

impl Default for Framing {
    fn default() -> Self {
        Self { head: [0; HEAD_BYTES], head_filled: HEAD_BYTES, payload_left: PREFACE_BYTES, open_block: 0 }
    }
}

impl Framing {
    /// Takes the next bytes, and counts the DATA frames that begin in them.
    pub fn advance(&mut self, mut bytes: &[u8]) -> usize {
        let mut data_frames = 0;
        while !bytes.is_empty() {
            if self.head_filled < HEAD_BYTES {
                let (part, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head_filled));
                self.head[self.head_filled..][..part.len()].copy_from_slice(part);
                self.head_filled += part.len();
                bytes = rest;
                if self.head_filled < HEAD_BYTES {
                    break;
                }
                self.payload_left = self.length();
                data_frames += usize::from(self.head[3] == DATA);
            }
            let skipped = bytes.len().min(self.payload_left);
            self.payload_left -= skipped;
            bytes = &bytes[skipped..];
            if self.payload_left == 0 {
                self.finish_frame();
            }
        }
        data_frames
    }

    /// The most that the unfinished header block can have been decoded to. One byte can stand for a whole line.
    pub fn open_block_bytes(&self) -> usize {
        self.open_block.saturating_mul(costs::HEADER_LINE)
    }

    fn length(&self) -> usize {
        u32::from_be_bytes([0, self.head[0], self.head[1], self.head[2]]) as usize
    }

    fn finish_frame(&mut self) {
        if matches!(self.head[3], HEADERS | CONTINUATION) {
            let is_last = self.head[4] & END_HEADERS != 0;
            self.open_block = if is_last { 0 } else { self.open_block.saturating_add(self.length()) };
        }
        self.head_filled = 0;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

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
