//! Encoders of frames, for the tests of the decoders.

use flate2::{Compress, Compression, FlushCompress};

use super::{decoder::Decoder, spdy::DICTIONARY};
use crate::common::util::testing::headers;

pub const MORE: u8 = 0x02;
pub const WHOLE: u8 = 0x82;
pub const CONTINUED: u8 = 0x00;
pub const LAST: u8 = 0x80;
pub const PING: u8 = 0x89;

pub fn websocket(subprotocol: &str) -> Decoder {
    Decoder::new(&headers(&[("upgrade", "websocket"), ("sec-websocket-protocol", subprotocol)]))
}

pub fn spdy(version: &str) -> Decoder {
    Decoder::new(&headers(&[("upgrade", "SPDY/3.1"), ("x-stream-protocol-version", version)]))
}

/// Encodes a server's WebSocket frame, whose first byte is `kind`.
pub fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    let length = match payload.len() {
        short @ ..126 => vec![short as u8],
        medium @ ..65_536 => [&[126][..], &(medium as u16).to_be_bytes()].concat(),
        long => [&[127][..], &(long as u64).to_be_bytes()].concat(),
    };
    [&[kind][..], &length, payload].concat()
}

/// Encodes a client's WebSocket frame, whose first byte is `kind`.
pub fn masked(kind: u8, payload: &[u8]) -> Vec<u8> {
    let mask = [0x11, 0x82, 0x33, 0xc4];
    let mut bytes = frame(kind, payload);
    bytes.truncate(bytes.len() - payload.len());
    bytes[1] |= 0x80;
    bytes.extend(mask);
    bytes.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key));
    bytes
}

pub fn data(stream: u32, payload: &[u8]) -> Vec<u8> {
    [&stream.to_be_bytes()[..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

pub fn control(kind: u8, body: &[u8]) -> Vec<u8> {
    data(0x8003_0000 | u32::from(kind), body)
}

/// Encodes a SYN_STREAM for each of these ids and stream types.
pub fn open(streams: &[(u32, &str)]) -> Vec<u8> {
    let mut zlib = Compress::new(Compression::best(), true);
    // The protocol identifies its dictionary by this checksum.
    assert_eq!((zlib.set_dictionary(&DICTIONARY).unwrap(), DICTIONARY.len()), (0xe3c6_a7c2, 1423));
    let text = |text: &str| [&(text.len() as u32).to_be_bytes()[..], text.as_bytes()].concat();
    let mut frames = Vec::new();
    for (id, kind) in streams {
        let block =
            [vec![0, 0, 0, 2], text("user-agent"), text("a"), text("streamtype"), text(kind)].concat();
        let mut body = Vec::with_capacity(200);
        body.extend([&id.to_be_bytes()[..], &[0; 6]].concat());
        zlib.compress_vec(&block, &mut body, FlushCompress::Sync).unwrap();
        frames.extend(control(1, &body));
    }
    frames
}
