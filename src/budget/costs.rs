//! What each thing is charged, where its size cannot be asked. Each is what it was measured to hold, rounded up.

use http::HeaderMap;

/// A socket and its task.
pub const SOCKET: usize = 4 << 10;
/// A TLS handshake that has just begun, and how much more each byte of it can come to.
pub const HANDSHAKE: usize = 8 << 10;
pub const HANDSHAKE_GROWTH: usize = 16;
/// A caller's idle connection. One that becomes a tunnel gives up hyper's buffers, and holds no more with its
/// connection to the apiserver.
pub const HTTP1_CONNECTION: usize = 28 << 10;
pub const HTTP2_CONNECTION: usize = 52 << 10;
/// The buffers of a connection whose peer is not reading.
pub const BLOCKED_WRITER: usize = 160 << 10;
/// A request until it is answered, without its headers.
pub const REQUEST: usize = 10 << 10;
/// A reply until it has been handed over, without its body.
pub const REPLY: usize = 4 << 10;
/// A frame or the head of a response in a queue, without its data.
pub const QUEUED_FRAME: usize = 512;
pub const QUEUED_HEAD: usize = 2 << 10;
/// A quiet connection to the apiserver that serves one request.
pub const UPSTREAM_CONNECTION: usize = 28 << 10;
/// A quiet stream on a connection to the apiserver that others share.
pub const SHARED_STREAM: usize = 1 << 10;
/// The buffers that a body passes through, if it is not held whole.
pub const STREAMED_UPLOAD: usize = 448 << 10;
/// The read buffers that the first pieces of any body keep alive.
pub const UNREAD_UPLOAD: usize = 16 << 10;
/// What TLS holds for one direction of a tunnel whose receiver is not reading.
pub const BLOCKED_TUNNEL: usize = 96 << 10;
/// An entry of a header map, without its text.
pub const HEADER_LINE: usize = 128;

/// Data that is still in the buffers that h2 read it into, of which it may fill only half.
pub fn in_read_buffers(bytes: usize) -> usize {
    2 * bytes
}

/// One copy of `headers`.
pub fn headers(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| HEADER_LINE + name.as_str().len() + value.len()).sum()
}

/// A piece of a reply, of `length` bytes, in a queue.
pub fn queued_piece(length: usize) -> usize {
    QUEUED_FRAME + length
}

/// What follows the frames of an exec or attach, and lists it as a session.
pub const SESSION: usize = 2 << 10;
/// A zlib stream's window and state.
pub const DECOMPRESSOR: usize = 44 << 10;
/// A recording and its task, without the lines that wait to be written.
pub const RECORDING: usize = 8 << 10;
