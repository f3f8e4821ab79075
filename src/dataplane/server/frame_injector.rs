//! Inserting two HTTP/2 responses that hyper cannot send between h2's own frames.
//!
//! The first is `100 Continue`. The second is a 400 with an explanation for a request that h2 cannot parse.
//! h2 only resets such a request, which kubectl treats as transient and retries for minutes. RFC 9113,
//! section 8.1.1, allows the response.
//!
//! Each response is one HEADERS frame of non-indexed literals, so it affects neither the HPACK tables nor
//! flow control.

use super::frames::{
    DATA, END_HEADERS, END_STREAM, FrameCursor, FrameHead, HEAD_BYTES, HEADERS, Mark, RST_STREAM, SETTINGS,
    frame,
};
use crate::common::refusal::{Reason, Refusal};

const PROTOCOL_ERROR: [u8; 4] = [0, 0, 0, 1];
const NO_ERROR: [u8; 4] = [0; 4];
const STATUS_100: &[u8] = b"\x08\x03100";
const STATUS_400: u8 = 0x8c;
const HEADER_TABLE_SIZE: [u8; 2] = [0, 1];
const USUAL_TABLE_BYTES: u32 = 4096;
/// The maximum number of waiting requests that are tracked. Further clients send their bodies when their own
/// timeout expires.
const MAX_WAITING: usize = 128;

pub(super) struct FrameInjector {
    inbound: FrameCursor,
    outbound: FrameCursor,
    /// The streams that have announced a body, have sent none of it, and have no response yet.
    waiting: Vec<u32>,
    last_opened: u32,
    last_answered: u32,
    is_in_header_block: bool,
    /// Whether the client has shrunk its HPACK table. h2's next header block must then come first to
    /// acknowledge that, so nothing is inserted.
    is_muted: bool,
}

impl Default for FrameInjector {
    fn default() -> Self {
        Self {
            inbound: FrameCursor::at_preface(),
            outbound: FrameCursor::default(),
            waiting: Vec::new(),
            last_opened: 0,
            last_answered: 0,
            is_in_header_block: false,
            is_muted: false,
        }
    }
}

impl FrameInjector {
    /// Tracks the bytes that the client has sent.
    pub fn read(&mut self, bytes: &[u8]) {
        self.inbound.advance(bytes, |mark| {
            let Mark::Begun(FrameHead { length, kind, flags, stream }, at) = mark else { return };
            match kind {
                HEADERS if stream > self.last_opened => {
                    self.last_opened = stream;
                    if flags & END_STREAM == 0 && self.waiting.len() < MAX_WAITING {
                        self.waiting.push(stream);
                    }
                }
                DATA | HEADERS | RST_STREAM => self.waiting.retain(|waiting| *waiting != stream),
                SETTINGS => self.is_muted |= bytes.get(at..at + length).is_none_or(shrinks_table),
                _ => {}
            }
        });
    }

    /// Tracks the bytes that h2 has written, which are `batch[start..]`. While the batch is smaller than
    /// `limit`, a 400 is inserted before each reset of a malformed request.
    pub fn wrote(&mut self, batch: &mut Vec<u8>, start: usize, limit: usize) {
        let written = &batch[start..];
        let mut resets = Vec::new();
        self.outbound.advance(written, |mark| {
            let Mark::Begun(head, at) = mark else { return };
            if head.is_of_header_block() || head.kind == RST_STREAM {
                self.waiting.retain(|waiting| *waiting != head.stream);
            }
            if head.is_of_header_block() {
                self.is_in_header_block = head.flags & END_HEADERS == 0;
                self.last_answered = self.last_answered.max(head.stream);
            }
            let is_malformed = head.kind == RST_STREAM && written[at..].starts_with(&PROTOCOL_ERROR);
            let is_unanswered = self.last_answered < head.stream && head.stream <= self.last_opened;
            if is_malformed && is_unanswered && at >= HEAD_BYTES && !self.is_muted {
                resets.push((start + at, head.stream));
            }
        });
        for (code_at, stream) in resets.into_iter().rev() {
            if batch.len() < limit {
                batch[code_at..][..NO_ERROR.len()].copy_from_slice(&NO_ERROR);
                let frame_at = code_at - HEAD_BYTES;
                batch.splice(frame_at..frame_at, refusal(stream));
            }
        }
    }

    /// Returns whether a frame may be inserted after what h2 has written so far.
    pub fn may_inject(&self) -> bool {
        self.outbound.is_between_frames() && !self.is_in_header_block
    }

    /// Returns a `100 Continue` for each request whose body has not started. hyper does not reveal which
    /// stream asked for one, and a client that did not ask ignores it (RFC 9110, section 15.2).
    pub fn continues(&mut self) -> Vec<u8> {
        let waiting = self.waiting.drain(..).filter(|_| !self.is_muted);
        waiting.flat_map(|stream| frame(HEADERS, END_HEADERS, stream, STATUS_100)).collect()
    }
}

fn shrinks_table(settings: &[u8]) -> bool {
    let is_smaller = |[a, b, value @ ..]: &[u8; 6]| {
        [*a, *b] == HEADER_TABLE_SIZE && u32::from_be_bytes(*value) < USUAL_TABLE_BYTES
    };
    settings.as_chunks().0.iter().any(is_smaller)
}

/// Encodes a 400 with the explanation in a `Warning` header. A body would use flow-control window that h2
/// does not know about.
fn refusal(stream: u32) -> Vec<u8> {
    let mut block = vec![STATUS_400, 0];
    push_string(&mut block, b"warning");
    push_string(&mut block, malformed_http2().to_warning().as_bytes());
    frame(HEADERS, END_HEADERS | END_STREAM, stream, &block)
}

/// Appends an HPACK string literal without Huffman coding (RFC 7541, sections 5.1 and 5.2).
fn push_string(block: &mut Vec<u8>, text: &[u8]) {
    const FULL: usize = 0x7f;
    block.push(text.len().min(FULL) as u8);
    if let Some(mut rest) = text.len().checked_sub(FULL) {
        while rest > FULL {
            block.push((rest & FULL) as u8 | 0x80);
            rest >>= 7;
        }
        block.push(rest as u8);
    }
    block.extend_from_slice(text);
}

/// Returns the refusal for an HTTP/2 request that h2 has reset. h2 does not report which problem it found.
fn malformed_http2() -> Refusal {
    Refusal::new(
        Reason::BadRequest,
        "the request is malformed, or its URL is over 64 KiB; a raw \", < or > in a query must be percent-encoded",
    )
}

/// Encodes a refusal as a complete HTTP/1 response that closes the connection.
pub(super) fn closing_http1(refusal: &Refusal) -> Vec<u8> {
    let (head, body) = refusal.to_response().into_parts();
    let mut response = format!("HTTP/1.1 {}\r\n", head.status).into_bytes();
    for (name, value) in &head.headers {
        response.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    response.extend(format!("content-length: {}\r\nconnection: close\r\n\r\n", body.len()).bytes());
    response.extend(body);
    response
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataplane::server::frames::{CONTINUATION, PREFACE_BYTES};

    fn after_reading(frames: &[Vec<u8>]) -> FrameInjector {
        let mut injector = FrameInjector::default();
        injector.read(&[0; PREFACE_BYTES]);
        injector.read(&frames.concat());
        injector
    }

    fn written(injector: &mut FrameInjector, frames: &[Vec<u8>]) -> Vec<u8> {
        let mut batch = frames.concat();
        injector.wrote(&mut batch, 0, usize::MAX);
        batch
    }

    #[test]
    fn only_a_stream_that_still_waits_is_told_to_continue_and_only_once() {
        let open = |stream| frame(HEADERS, END_HEADERS, stream, b"x");
        let whole = frame(HEADERS, END_HEADERS | END_STREAM, 1, b"x");
        let mut injector = after_reading(&[whole, open(3), open(5), open(7), frame(DATA, 0, 3, b"x")]);
        written(&mut injector, &[frame(HEADERS, 0, 5, b"x")]);
        assert!(!injector.may_inject());
        written(&mut injector, &[frame(CONTINUATION, END_HEADERS, 5, b"x")]);
        assert!(injector.may_inject());
        assert_eq!(injector.continues(), frame(HEADERS, END_HEADERS, 7, STATUS_100));
        assert_eq!(injector.continues(), b"");
    }

    #[test]
    fn a_reset_gets_an_answer_only_if_its_stream_has_had_none() {
        let reset = |stream, code: [u8; 4]| frame(RST_STREAM, 0, stream, &code);
        let untouched = [
            frame(HEADERS, END_HEADERS, 1, b"x"),
            reset(1, PROTOCOL_ERROR),
            reset(3, [0, 0, 0, 8]),
            reset(7, PROTOCOL_ERROR),
        ];
        let opened = frame(HEADERS, END_HEADERS | END_STREAM, 5, b"x");
        let mut injector = after_reading(std::slice::from_ref(&opened));
        assert_eq!(written(&mut injector, &untouched), untouched.concat());
        assert_eq!(
            written(&mut injector, &[reset(5, PROTOCOL_ERROR)]),
            [refusal(5), reset(5, NO_ERROR)].concat()
        );

        let mut muted = after_reading(&[frame(SETTINGS, 0, 0, &[0, 1, 0, 0, 0, 0]), opened]);
        assert_eq!(written(&mut muted, &[reset(1, PROTOCOL_ERROR)]), reset(1, PROTOCOL_ERROR));
    }
}
