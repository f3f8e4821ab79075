//! Connections to the apiserver.

mod body;
mod http1;
mod http2;
mod pool;

pub use self::{
    body::{OutboundBody, ReplyBody},
    pool::{Lane, Outbound, Pool, SendError, Signature},
};
