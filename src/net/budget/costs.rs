//! The memory charges for things whose size cannot be queried. Each value is a measurement, rounded up.

use http::HeaderMap;

/// A socket and its task.
pub const SOCKET: usize = 4 << 10;
/// A TLS handshake that has just started, and the factor by which each byte of the handshake can expand.
pub const HANDSHAKE: usize = 8 << 10;
pub const HANDSHAKE_GROWTH: usize = 16;
/// A caller's idle connection. A connection that is upgraded frees hyper's buffers, so the same charge also
/// covers its connection to the apiserver.
pub const HTTP1_CONNECTION: usize = 28 << 10;
pub const HTTP2_CONNECTION: usize = 52 << 10;
/// The buffers of a connection whose peer is not reading.
pub const BLOCKED_WRITER: usize = 160 << 10;
/// A request until its response starts, excluding its headers.
pub const REQUEST: usize = 10 << 10;
/// A response until it has been sent, excluding its body.
pub const REPLY: usize = 4 << 10;
/// A queued frame or response head, excluding its data.
pub const QUEUED_FRAME: usize = 512;
pub const QUEUED_HEAD: usize = 2 << 10;
/// An idle connection to the apiserver that is dedicated to one request.
pub const UPSTREAM_CONNECTION: usize = 28 << 10;
/// An idle stream on a shared connection to the apiserver.
pub const SHARED_STREAM: usize = 1 << 10;
/// The buffers of a request body that is streamed and not buffered.
pub const STREAMED_UPLOAD: usize = 448 << 10;
/// The read buffers that the first chunks of any request body keep allocated.
pub const UNREAD_UPLOAD: usize = 16 << 10;
/// The TLS buffers for one direction of a tunnel whose receiver is not reading.
pub const BLOCKED_TUNNEL: usize = 96 << 10;
/// An entry of a header map, excluding its text.
pub const HEADER_LINE: usize = 128;

/// Returns the charge for data that is still in h2's read buffers, which may be only half full.
pub fn in_read_buffers(bytes: usize) -> usize {
    2 * bytes
}

/// Returns the charge for one copy of `headers`.
pub fn headers(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| HEADER_LINE + name.as_str().len() + value.len()).sum()
}

/// Returns the charge for a queued response chunk of `length` bytes.
pub fn queued_piece(length: usize) -> usize {
    QUEUED_FRAME + length
}

/// The state that parses the frames of an exec or attach and lists it as a session.
pub const SESSION: usize = 2 << 10;
/// A zlib stream's window and state.
pub const DECOMPRESSOR: usize = 44 << 10;
/// A recording and its task, excluding the lines that wait to be written.
pub const RECORDING: usize = 8 << 10;
