//! Tracking a client's HTTP/2 frames in order to estimate the memory that h2 holds, which h2 does not report.

use super::frames::{DATA, END_HEADERS, FrameCursor, Mark};
use crate::budget::costs;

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
    use crate::server::frames::{CONTINUATION, HEADERS, PREFACE_BYTES};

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
