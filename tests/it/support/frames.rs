//! An HTTP/2 client that sends what no library would, and reads only when it is told.

use std::io::{Read, Write};

use rustls::ClientConfig;

use super::stream::Raw;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;

pub struct Frames {
    raw: Raw,
    /// What is to go in the next write.
    unsent: Vec<u8>,
    next_stream: u32,
}

pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

impl Frames {
    /// Connects. `window` is how much of each reply the server may send.
    pub fn connect(port: u16, mut tls: ClientConfig, window: u32) -> std::io::Result<Self> {
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let unsent = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        let mut frames = Self { raw: Raw::connect(port, &tls)?, unsent, next_stream: 1 };
        frames.push(SETTINGS, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat());
        frames.push(SETTINGS, 1, 0, &[]);
        Ok(frames)
    }

    pub fn push(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.unsent.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.unsent.extend([kind, flags]);
        self.unsent.extend(stream.to_be_bytes());
        self.unsent.extend(payload);
    }

    /// Queues a request's head with these `flags`, and returns its stream. Every value must be under 127 bytes.
    pub fn head(&mut self, method: &str, path: &str, token: &str, flags: u8) -> u32 {
        self.head_with(method, path, token, &[], flags)
    }

    pub fn head_with(
        &mut self,
        method: &str,
        path: &str,
        token: &str,
        more: &[(&str, &str)],
        flags: u8,
    ) -> u32 {
        let bearer = format!("Bearer {token}");
        let mut block = Vec::new();
        for (name, value) in [
            (":method", method),
            (":scheme", "https"),
            (":authority", "a"),
            (":path", path),
            ("authorization", &bearer),
        ]
        .iter()
        .chain(more)
        {
            block.push(0);
            for text in [name, value] {
                block.push(u8::try_from(text.len()).ok().filter(|&length| length < 127).unwrap());
                block.extend(text.as_bytes());
            }
        }
        let stream = self.next_stream;
        self.next_stream += 2;
        self.push(HEADERS, flags, stream, &block);
        stream
    }

    pub fn get(&mut self, path: &str, token: &str) -> u32 {
        self.head("GET", path, token, END_HEADERS | END_STREAM)
    }

    pub fn cancel(&mut self, stream: u32) {
        self.push(RESET, 0, stream, &8u32.to_be_bytes());
    }

    /// Writes what is queued, and says whether the connection took it.
    pub fn send(&mut self) -> bool {
        self.raw.0.write_all(&std::mem::take(&mut self.unsent)).is_ok()
    }

    /// Sends, and waits until the server has read it all. Says whether the connection is still in good standing.
    pub fn round_trip(&mut self) -> bool {
        self.push(PING, 0, 0, &[0; 8]);
        self.send() && self.find(|frame| frame.kind == PING).is_some()
    }

    /// Reads up to the first frame that `is_wanted`. `None` if the connection, or a stream, is ended first.
    pub fn find(&mut self, is_wanted: impl Fn(&Frame) -> bool) -> Option<Frame> {
        loop {
            let mut head = [0; 9];
            self.raw.0.read_exact(&mut head).ok()?;
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.raw.0.read_exact(&mut payload).ok()?;
            let stream = u32::from_be_bytes(head[5..].try_into().unwrap());
            let frame = Frame { kind: head[3], flags: head[4], stream, payload };
            if is_wanted(&frame) {
                return Some(frame);
            }
            if [GO_AWAY, RESET].contains(&frame.kind) {
                return None;
            }
        }
    }

    /// Lets the whole reply on `stream` come, and says whether it did.
    pub fn finish(&mut self, stream: u32) -> bool {
        for id in [0, stream] {
            self.push(WINDOW_UPDATE, 0, id, &(1u32 << 30).to_be_bytes());
        }
        self.send()
            && self
                .find(|frame| frame.stream == stream && frame.kind == DATA && frame.flags & END_STREAM != 0)
                .is_some()
    }
}
