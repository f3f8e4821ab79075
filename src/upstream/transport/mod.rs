//! Connections to the apiserver.

mod body;
mod dial;
mod http1;
mod http2;
mod pool;

pub use self::{
    body::{OutboundBody, ReplyBody},
    dial::{AddressError, Dialer, Endpoint},
    pool::{Lane, Outbound, Pool, SendError, Signature},
};
