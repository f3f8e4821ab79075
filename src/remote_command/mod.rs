//! The protocols inside an exec or an attach: channels over WebSocket or SPDY/3.1.
//!
//! The bytes are forwarded as they are, and a copy is decoded here. The caller writes half of them, so nothing that they
//! say can hide data: what comes from the pod is output unless it is the status, and what goes to it is input unless it is a size.

mod decoder;
mod messages;
mod spdy;
mod spdy_headers;
#[cfg(test)]
mod tests;
mod websocket;
#[cfg(test)]
mod wire;

pub use self::{
    decoder::{Channel, Decoder, MAX_FRAME_REST, Piece},
    messages::{Sizes, outcome},
};
