//! The decoder for both directions of one exec or attach, in either protocol.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, header};
use serde::Deserialize;
use serde_json::Value;

use super::{
    spdy,
    spdy::{HeaderReader, Part, Spdy},
    websocket::WebSocket,
};
use crate::common::refusal::Refusal;

const STREAM_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");
const STDERR_CHANNEL: u8 = 2;
const STATUS_CHANNEL: u8 = 3;
const RESIZE_CHANNEL: u8 = 4;
/// The limit on tracked SPDY streams. An exec has at most five.
const MAX_STREAMS: usize = 16;
/// The most padding that is added to complete a frame. Kubernetes' own frames hold up to 32 KiB.
pub const MAX_FRAME_REST: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Stdin,
    Stdout,
    Stderr,
    Status,
    Resize,
}

/// A chunk of one channel's data.
pub struct Piece<'a> {
    pub channel: Channel,
    pub data: &'a [u8],
    pub ends_frame: bool,
}

pub struct Decoder {
    protocol: Protocol,
    /// Whether the status is a JSON `Status`, as it is since version 4. Earlier versions send plain text, and
    /// only on failure.
    has_json_status: bool,
    has_given_status: bool,
    /// Whether some data could not be decoded. That data was emitted unchanged.
    pub is_malformed: bool,
}

enum Protocol {
    WebSocket { inward: WebSocket, outward: WebSocket },
    Spdy { inward: Spdy, outward: Spdy, headers: HeaderReader, streams: BTreeMap<u32, Channel> },
    Unknown,
}

impl Decoder {
    /// Returns a decoder for the protocol that the headers of a 101 response name.
    pub fn new(headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let upgrade = text(header::UPGRADE);
        let is_spdy = upgrade.eq_ignore_ascii_case("SPDY/3.1");
        let version = text(if is_spdy { STREAM_PROTOCOL } else { header::SEC_WEBSOCKET_PROTOCOL });
        let has_channels = version.is_empty() || version.ends_with("channel.k8s.io");
        let is_plain_websocket = upgrade.eq_ignore_ascii_case("websocket")
            && !headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS);
        let protocol = if is_spdy {
            let headers = HeaderReader::new();
            Protocol::Spdy {
                inward: Spdy::default(),
                outward: Spdy::default(),
                headers,
                streams: BTreeMap::new(),
            }
        } else if is_plain_websocket && has_channels {
            let is_base64 = version.contains("base64");
            Protocol::WebSocket { inward: WebSocket::new(is_base64), outward: WebSocket::new(is_base64) }
        } else {
            Protocol::Unknown
        };
        let number = version.strip_prefix('v').and_then(|rest| rest.split('.').next()?.parse::<u8>().ok());
        Self {
            is_malformed: matches!(protocol, Protocol::Unknown),
            protocol,
            has_json_status: number >= Some(4),
            has_given_status: false,
        }
    }

    /// Returns whether the protocol is SPDY, whose header decompression needs extra memory.
    pub fn is_spdy(&self) -> bool {
        matches!(self.protocol, Protocol::Spdy { .. })
    }

    /// Decodes bytes that the caller sent.
    pub fn inward(&mut self, bytes: &[u8], mut emit: impl FnMut(Piece)) {
        let mut emit = |is_resize, data: &[u8], ends_frame| {
            emit(Piece {
                channel: if is_resize { Channel::Resize } else { Channel::Stdin },
                data,
                ends_frame,
            });
        };
        match &mut self.protocol {
            Protocol::WebSocket { inward, .. } => {
                inward.feed(bytes, |channel, data, ends_frame| {
                    emit(channel == RESIZE_CHANNEL, data, ends_frame)
                });
            }
            Protocol::Spdy { inward, headers, streams, .. } => inward.feed(bytes, |part| match part {
                Part::Data { stream, data, ends_frame, .. } => {
                    emit(streams.get(&stream) == Some(&Channel::Resize), data, ends_frame);
                }
                Part::Open { stream, headers: block } => match headers.stream_type(block) {
                    Some(kind) if streams.len() < MAX_STREAMS => {
                        streams.entry(stream).or_insert(channel_of(&kind));
                    }
                    _ => self.is_malformed = true,
                },
                Part::Unframed(bytes) => {
                    self.is_malformed = true;
                    emit(false, bytes, true);
                }
            }),
            Protocol::Unknown => emit(false, bytes, true),
        }
    }

    /// Decodes bytes that the apiserver sent.
    pub fn outward(&mut self, bytes: &[u8], mut emit: impl FnMut(Piece)) {
        let mut emit = |channel, data: &[u8], ends_frame, ends_channel| {
            self.has_given_status |= channel == Channel::Status && (ends_channel || !data.is_empty());
            emit(Piece { channel, data, ends_frame });
        };
        match &mut self.protocol {
            Protocol::WebSocket { outward, .. } => outward.feed(bytes, |channel, data, ends_frame| {
                let channel = match channel {
                    STDERR_CHANNEL => Channel::Stderr,
                    STATUS_CHANNEL => Channel::Status,
                    _ => Channel::Stdout,
                };
                emit(channel, data, ends_frame, false);
            }),
            Protocol::Spdy { outward, streams, .. } => outward.feed(bytes, |part| match part {
                Part::Data { stream, data, ends_frame, ends_stream } => {
                    let named = streams
                        .get(&stream)
                        .filter(|named| matches!(named, Channel::Stderr | Channel::Status));
                    emit(named.copied().unwrap_or(Channel::Stdout), data, ends_frame, ends_stream);
                }
                Part::Open { .. } => {}
                Part::Unframed(bytes) => {
                    self.is_malformed = true;
                    emit(Channel::Stdout, bytes, true, false);
                }
            }),
            Protocol::Unknown => emit(Channel::Stdout, bytes, true, false),
        }
    }

    /// Returns the minimum number of bytes that would complete the apiserver's current frame, or 0 between
    /// frames.
    pub fn missing(&self) -> usize {
        match &self.protocol {
            Protocol::WebSocket { outward, .. } => outward.missing().try_into().unwrap_or(usize::MAX),
            Protocol::Spdy { outward, .. } => outward.missing(),
            Protocol::Unknown => 0,
        }
    }

    /// Returns whether a status from the proxy would reach the caller as the command's result.
    pub fn can_say_why(&self) -> bool {
        !self.has_given_status
            && match &self.protocol {
                Protocol::WebSocket { outward, .. } => !outward.has_closed(),
                Protocol::Spdy { outward, streams, .. } => {
                    !outward.is_lost() && status_stream(streams).is_some()
                }
                Protocol::Unknown => false,
            }
    }

    /// Returns whether the apiserver still owes a status that its protocol version always sends.
    pub fn awaits_status(&self) -> bool {
        self.has_json_status && self.can_say_why()
    }

    /// Returns the bytes that make the command fail with `refusal`, to be sent after everything from the
    /// apiserver. An unfinished frame is padded with zeros.
    pub fn farewell(&mut self, refusal: &Refusal) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while let missing @ 1.. = self.missing() {
            let filled = bytes.len();
            bytes.resize(filled.checked_add(missing).filter(|&total| total <= MAX_FRAME_REST)?, 0);
            self.outward(&bytes[filled..], |_| {});
        }
        if !self.can_say_why() {
            return None;
        }
        let status = if self.has_json_status { refusal.to_status().to_string() } else { refusal.line() };
        bytes.extend(match &self.protocol {
            Protocol::WebSocket { outward, .. } => outward.last_message(STATUS_CHANNEL, status.as_bytes()),
            Protocol::Spdy { streams, .. } => spdy::last_frame(status_stream(streams)?, status.as_bytes()),
            Protocol::Unknown => return None,
        });
        Some(bytes)
    }
}

fn channel_of(stream_type: &[u8]) -> Channel {
    match stream_type {
        b"error" => Channel::Status,
        b"stdin" => Channel::Stdin,
        b"stderr" => Channel::Stderr,
        b"resize" => Channel::Resize,
        _ => Channel::Stdout,
    }
}

fn status_stream(streams: &BTreeMap<u32, Channel>) -> Option<u32> {
    streams.iter().find(|(_, channel)| **channel == Channel::Status).map(|(stream, _)| *stream)
}

/// The size limit of a resize message, which normally has about 30 bytes.
const MAX_SIZE_BYTES: usize = 256;

/// Describes how the command ended. Returns `None` if `status` is not a `Status`.
pub fn outcome(status: &[u8]) -> Option<String> {
    let status: Value = serde_json::from_slice(status).ok()?;
    let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
    let code = causes.find(|cause| cause["reason"] == "ExitCode").and_then(|cause| cause["message"].as_str());
    match (status["status"].as_str()?, code) {
        ("Success", _) => Some("exit code 0".into()),
        (_, Some(code)) => Some(format!("exit code {code}")),
        (_, None) => Some(format!("failed: {}", status["message"].as_str()?)),
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub struct Size {
    #[serde(alias = "width")]
    pub width: u16,
    #[serde(alias = "height")]
    pub height: u16,
}

/// The parser of the resize channel, which carries a stream of JSON objects.
#[derive(Default)]
pub struct Sizes {
    unread: Vec<u8>,
}

impl Sizes {
    /// Parses more data. Returns the complete sizes, and any bytes that turned out not to be a size.
    pub fn feed(&mut self, data: &[u8]) -> (Vec<Size>, Vec<u8>) {
        self.unread.extend_from_slice(data);
        let mut sizes = Vec::new();
        let mut objects = serde_json::Deserializer::from_slice(&self.unread).into_iter();
        let may_go_on = loop {
            match objects.next() {
                Some(Ok(size)) => sizes.push(size),
                Some(Err(error)) => break error.is_eof(),
                None => break true,
            }
        };
        let read = objects.byte_offset();
        self.unread.drain(..read);
        let is_waiting = may_go_on && self.unread.len() <= MAX_SIZE_BYTES;
        (sizes, if is_waiting { Vec::new() } else { std::mem::take(&mut self.unread) })
    }
}
