//! Ending a watch with an `ERROR` event, in the watch's own encoding.
//!
//! client-go resumes a watch after a normal end, even in the middle of an event, and retries a watch that is
//! refused with 429. After a reset, an `ERROR` event or any other status, client-go lists everything again.
//! The proxy therefore sends an `ERROR` event only when the caller has lost access.

use std::io::Write;

use bytes::Bytes;
use flate2::{Compression, Decompress, FlushDecompress, write::GzEncoder};
use http::{HeaderMap, header};
use prost::Message;
use serde_json::json;

use crate::{
    common::refusal::Refusal,
    net::{
        budget::{Account, Charge, costs},
        request::{PROTOBUF_MAGIC, TypeMeta, Unknown},
    },
};

const LENGTH_BYTES: usize = 4;
const WINDOW_BITS: u8 = 15;

/// The position in a watch's body, which determines whether the proxy may append an event.
pub(super) struct WatchFraming {
    is_protobuf: bool,
    position: Position,
}

enum Position {
    /// JSON, in which each event ends with a newline.
    Lines {
        is_mid_line: bool,
    },
    /// Protobuf, in which each event is prefixed with its length.
    Lengths {
        length: Vec<u8>,
        left: usize,
    },
    /// gzip, in which the apiserver ends a member only after complete events. An unfinished member has a
    /// decompressor.
    Members(Option<Box<(Decompress, Charge)>>),
    Unknown,
}

impl WatchFraming {
    /// Returns the position at the start of a watch whose response has these `headers`.
    pub fn new(headers: &HeaderMap) -> Self {
        let has_type = |name: &str| {
            headers
                .get(header::CONTENT_TYPE)
                .is_some_and(|value| value.as_bytes().starts_with(name.as_bytes()))
        };
        let is_protobuf = has_type("application/vnd.kubernetes.protobuf");
        let position = match headers.get(header::CONTENT_ENCODING) {
            _ if !is_protobuf && !has_type("application/json") => Position::Unknown,
            Some(coding) if coding == "gzip" => Position::Members(None),
            Some(_) => Position::Unknown,
            None if is_protobuf => Position::Lengths { length: Vec::new(), left: 0 },
            None => Position::Lines { is_mid_line: false },
        };
        Self { is_protobuf, position }
    }

    /// Advances over the next chunk of the body.
    pub fn advance(&mut self, mut data: &[u8], account: &Account) {
        while !data.is_empty() {
            let read = match &mut self.position {
                Position::Lines { is_mid_line } => return *is_mid_line = !data.ends_with(b"\n"),
                Position::Lengths { length, left: left @ 0 } => {
                    length.push(data[0]);
                    if let Ok(whole) = <[u8; LENGTH_BYTES]>::try_from(&length[..]) {
                        *left = u32::from_be_bytes(whole) as usize;
                        length.clear();
                    }
                    Some(1)
                }
                Position::Lengths { left, .. } => {
                    let read = data.len().min(*left);
                    *left -= read;
                    Some(read)
                }
                Position::Members(member) => read_member(member, data, account),
                Position::Unknown => return,
            };
            match read {
                Some(read) => data = &data[read..],
                None => self.position = Position::Unknown,
            }
        }
    }

    /// Returns the `ERROR` event for `refusal`, or `None` if the body is in the middle of another event.
    pub fn error_event(&self, refusal: &Refusal) -> Option<Bytes> {
        let event = if self.is_protobuf {
            protobuf_event(refusal)
        } else {
            format!("{}\n", json!({"type": "ERROR", "object": refusal.to_status()})).into()
        };
        match &self.position {
            Position::Lines { is_mid_line: false } => Some(event.into()),
            Position::Lengths { length, left: 0 } if length.is_empty() => Some(event.into()),
            Position::Members(None) => {
                let mut member = GzEncoder::new(Vec::new(), Compression::fast());
                member.write_all(&event).and_then(|()| member.finish()).ok().map(Bytes::from)
            }
            _ => None,
        }
    }
}

/// Decompresses part of a gzip member in order to find its end. Returns the number of bytes consumed, or
/// `None` if the data is not gzip.
fn read_member(
    member: &mut Option<Box<(Decompress, Charge)>>,
    data: &[u8],
    account: &Account,
) -> Option<usize> {
    let start = || Box::new((Decompress::new_gzip(WINDOW_BITS), account.charge(costs::DECOMPRESSOR)));
    let decompress = &mut member.get_or_insert_with(start).0;
    let before = decompress.total_in();
    let status = decompress.decompress(data, &mut [0; 16 << 10], FlushDecompress::None).ok()?;
    let read = (decompress.total_in() - before) as usize;
    match status {
        flate2::Status::StreamEnd => *member = None,
        flate2::Status::BufError => return None,
        flate2::Status::Ok => {}
    }
    Some(read)
}

#[derive(Message)]
struct WatchEvent {
    #[prost(string, tag = "1")]
    r#type: String,
    #[prost(message, required, tag = "2")]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "vec", tag = "1")]
    raw: Vec<u8>,
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    status: String,
    #[prost(string, tag = "3")]
    message: String,
    #[prost(string, tag = "4")]
    reason: String,
    #[prost(int32, tag = "6")]
    code: i32,
}

fn protobuf_event(refusal: &Refusal) -> Vec<u8> {
    let status = Status {
        status: "Failure".into(),
        message: refusal.line(),
        reason: refusal.status_reason().into(),
        code: refusal.status().as_u16().into(),
    };
    let type_meta = Some(TypeMeta { api_version: "v1".into(), kind: "Status".into() });
    let raw = [PROTOBUF_MAGIC, &Unknown { type_meta, raw: status.encode_to_vec() }.encode_to_vec()].concat();
    let event = WatchEvent { r#type: "ERROR".into(), object: RawExtension { raw } }.encode_to_vec();
    [&(event.len() as u32).to_be_bytes()[..], &event].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        common::{
            config::Limits,
            refusal::Reason,
            util::testing::{headers, seeded},
        },
        net::budget::{Admission, Budget, Capacity},
    };

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_event_may_follow_only_a_whole_one_however_the_body_is_cut(
            is_protobuf: bool, is_gzip: bool, piece in 1..300usize, events in 1..4usize,
        ) {
            let content_type = if is_protobuf { "application/vnd.kubernetes.protobuf;stream=watch" } else { "application/json" };
            let lines = [("content-type", content_type), ("content-encoding", "gzip")];
            let mut framing = WatchFraming::new(&headers(&lines[..1 + usize::from(is_gzip)]));
            let admission = Admission::new(&Budget::new("test", Capacity::from(&Limits::default())));
            let refusal = Refusal::new(Reason::Locked, "a".repeat(100));
            let event = framing.error_event(&refusal).unwrap();
            let mut sent = 0;
            for data in event.repeat(events).chunks(piece) {
                framing.advance(data, &admission.account);
                sent += data.len();
                prop_assert_eq!(framing.error_event(&refusal).is_some(), sent % event.len() == 0);
            }
        }
    }
}
