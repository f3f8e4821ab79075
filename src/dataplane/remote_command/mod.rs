//! Decoding the channels of an exec or an attach, over WebSocket or SPDY/3.1.
//!
//! The bytes are forwarded unchanged, and this module decodes a copy. The caller controls half of the bytes,
//! so no framing may hide data: everything from the pod is output unless it is the status, and everything to
//! the pod is input unless it is a terminal size.

mod decoder;
mod spdy;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod websocket;

pub(in crate::dataplane) use self::decoder::{Channel, Decoder, MAX_FRAME_REST, Piece, Sizes, outcome};
