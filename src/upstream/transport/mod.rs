//! Connections to the apiserver.

mod body;
mod credentials;
mod error;
mod http1;
mod http2;
mod pool;
mod reply;

pub use self::{
    body::{OutboundBody, PolledFrame},
    credentials::Credentials,
    error::SendError,
    pool::{Lane, Outbound, Pool},
    reply::ReplyBody,
};
