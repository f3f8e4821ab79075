//! Parsing one direction of a WebSocket (RFC 6455) whose messages start with a channel number.

use base64::{Engine, engine::general_purpose::STANDARD};

const FINAL: u8 = 0x80;
const MASKED: u8 = 0x80;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PONG: u8 = 10;
const NORMAL_CLOSURE: u16 = 1000;
/// The channel of the two-byte message that closes another channel.
const CLOSE_CHANNEL: u8 = 255;

/// A parser of WebSocket frames, which may be split across reads in any way.
#[derive(Default)]
pub(super) struct WebSocket {
    is_base64: bool,
    header: Vec<u8>,
    payload: Option<FramePayload>,
    /// The channel of the current message, once the message's first byte has arrived.
    channel: Option<u8>,
    is_in_message: bool,
    /// Base64 characters that do not form a complete group yet.
    undecoded: Vec<u8>,
    has_closed: bool,
}

struct FramePayload {
    left: u64,
    mask: Option<[u8; 4]>,
    is_data: bool,
    is_final: bool,
}

impl WebSocket {
    pub fn new(is_base64: bool) -> Self {
        Self { is_base64, ..Self::default() }
    }

    /// Parses more bytes. `emit` receives a channel, a chunk of its data, and whether the chunk ends a frame.
    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(u8, &[u8], bool)) {
        while !bytes.is_empty() {
            let (taken, rest) = bytes.split_at(self.wanted().min(bytes.len() as u64) as usize);
            bytes = rest;
            let mut payload = match self.payload.take() {
                Some(payload) => payload,
                None => {
                    self.header.extend_from_slice(taken);
                    match self.read_header() {
                        Some(payload) if payload.left == 0 => self.end_frame(&payload, &mut emit),
                        begun => self.payload = begun,
                    }
                    continue;
                }
            };
            self.read_payload(&mut payload, taken, &mut emit);
            match payload.left {
                0 => self.end_frame(&payload, &mut emit),
                _ => self.payload = Some(payload),
            }
        }
    }

    /// Returns the minimum number of bytes that would complete the current frame, or 0 between frames.
    pub fn missing(&self) -> u64 {
        if self.payload.is_none() && self.header.is_empty() { 0 } else { self.wanted() }
    }

    pub fn has_closed(&self) -> bool {
        self.has_closed
    }

    /// Encodes the frames with which a server, between two frames, sends a last message and closes.
    pub fn last_message(&self, channel: u8, data: &[u8]) -> Vec<u8> {
        let mut frames = if self.is_in_message { frame(CONTINUATION, &[]) } else { Vec::new() };
        frames.extend(match self.is_base64 {
            true => frame(TEXT, format!("{channel}{}", STANDARD.encode(data)).as_bytes()),
            false => frame(BINARY, &[&[channel], data].concat()),
        });
        frames.extend(frame(CLOSE, &NORMAL_CLOSURE.to_be_bytes()));
        frames
    }

    fn wanted(&self) -> u64 {
        match &self.payload {
            Some(payload) => payload.left,
            None => (self.header_bytes() - self.header.len()) as u64,
        }
    }

    fn header_bytes(&self) -> usize {
        let Some(second) = self.header.get(1) else { return 2 };
        2 + length_bytes(*second) + if second & MASKED == 0 { 0 } else { 4 }
    }

    fn read_header(&mut self) -> Option<FramePayload> {
        if self.header.len() < self.header_bytes() {
            return None;
        }
        let first = self.header[0];
        let second = self.header[1];
        let (length, mask) = self.header[2..].split_at(length_bytes(second));
        let left = match length {
            [] => u64::from(second & !MASKED),
            _ => length.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
        };
        let opcode = first & 0x0f;
        // Go's server treats a frame with a reserved opcode as data.
        let is_data = !(CLOSE..=PONG).contains(&opcode);
        let payload =
            FramePayload { left, mask: mask.try_into().ok(), is_data, is_final: first & FINAL != 0 };
        self.header.clear();
        self.has_closed |= opcode == CLOSE;
        if is_data {
            if opcode != CONTINUATION {
                self.channel = None;
            }
            self.is_in_message = !payload.is_final;
        }
        Some(payload)
    }

    fn read_payload(
        &mut self,
        payload: &mut FramePayload,
        bytes: &[u8],
        emit: &mut impl FnMut(u8, &[u8], bool),
    ) {
        payload.left -= bytes.len() as u64;
        if !payload.is_data {
            return;
        }
        let unmasked = payload.mask.as_mut().map(|mask| unmask(bytes, mask));
        let mut data = unmasked.as_deref().unwrap_or(bytes);
        if self.channel.is_none() {
            let channel = if self.is_base64 { data[0].wrapping_sub(b'0') } else { data[0] };
            data = &data[1..];
            if channel == CLOSE_CHANNEL && payload.is_final && data.len() as u64 + payload.left == 1 {
                payload.is_data = false;
                return;
            }
            self.channel = Some(channel);
        }
        let Some(channel) = self.channel else { return };
        if !self.is_base64 {
            return emit(channel, data, false);
        }
        self.undecoded.extend(data.iter().filter(|byte| !matches!(byte, b'\r' | b'\n')));
        let whole = self.undecoded.len() / 4 * 4;
        let mut decoded = Vec::with_capacity(whole);
        for group in self.undecoded[..whole].chunks(4) {
            let mut bytes = [0; 3];
            // Invalid base64 is emitted unchanged.
            decoded.extend_from_slice(
                STANDARD.decode_slice(group, &mut bytes).map_or(group, |count| &bytes[..count]),
            );
        }
        self.undecoded.drain(..whole);
        emit(channel, &decoded, false);
    }

    fn end_frame(&mut self, payload: &FramePayload, emit: &mut impl FnMut(u8, &[u8], bool)) {
        let Some(channel) = self.channel.filter(|_| payload.is_data) else { return };
        if payload.is_final {
            self.channel = None;
            return emit(channel, &std::mem::take(&mut self.undecoded), true);
        }
        emit(channel, &[], true);
    }
}

/// Returns how many extended length bytes follow the header's `second` byte.
fn length_bytes(second: u8) -> usize {
    match second & !MASKED {
        126 => 2,
        127 => 8,
        _ => 0,
    }
}

/// Unmasks `bytes`, and rotates `mask` to the position of the next byte.
fn unmask(bytes: &[u8], mask: &mut [u8; 4]) -> Vec<u8> {
    let mut plain = bytes.to_vec();
    let (words, rest) = plain.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(*mask)).to_ne_bytes();
    }
    for (byte, key) in rest.iter_mut().zip(*mask) {
        *byte ^= key;
    }
    mask.rotate_left(bytes.len() % 4);
    plain
}

/// Encodes a server's final frame. `payload` is at most a refusal, which is far below 64 KiB.
fn frame(opcode: u8, payload: &[u8]) -> Vec<u8> {
    let length = match payload.len() {
        short @ ..126 => vec![short as u8],
        long => [&[126][..], &(long as u16).to_be_bytes()].concat(),
    };
    [&[FINAL | opcode][..], &length, payload].concat()
}
