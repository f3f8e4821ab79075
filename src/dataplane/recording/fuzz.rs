//! The fuzzing entry point for the decoders and the recorder.

use std::time::Duration;

use http::{HeaderValue, header};

use super::cast::Cast;
use crate::{
    common::refusal::Refusal,
    dataplane::remote_command::{Decoder, Piece},
};

/// Decodes and records `input`. The first byte selects the protocol and the size of each read.
pub fn read(input: &[u8]) {
    const PROTOCOLS: [(&str, &str); 3] =
        [("SPDY/3.1", ""), ("websocket", "v5.channel.k8s.io"), ("websocket", "base64.channel.k8s.io")];
    let Some((&choice, bytes)) = input.split_first() else { return };
    let (upgrade, subprotocol) = PROTOCOLS[usize::from(choice) % PROTOCOLS.len()];
    let headers = [(header::UPGRADE, upgrade), (header::SEC_WEBSOCKET_PROTOCOL, subprotocol)];
    let headers = headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect();
    let record = |read_bytes: usize| {
        let mut decoder = Decoder::new(&headers);
        let mut cast = Cast::new(false, true);
        let mut data = Vec::new();
        let mut take = |piece: Piece| {
            data.extend_from_slice(piece.data);
            cast.push(Duration::ZERO, piece);
        };
        for read in bytes.chunks(read_bytes) {
            decoder.inward(read, &mut take);
        }
        for read in bytes.chunks(read_bytes) {
            decoder.outward(read, &mut take);
        }
        cast.finish(Duration::ZERO);
        let mut lines = cast.lines.split_inclusive(|&byte| byte == b'\n');
        assert!(lines.all(|line| serde_json::from_slice::<(f64, char, String)>(line).is_ok()));
        (data, decoder.farewell(&Refusal::cut_short()))
    };
    assert_eq!(record(usize::from(choice) / PROTOCOLS.len() + 1), record(usize::MAX));
}
