//! Pools of HTTP/1.1 and HTTP/2 connections to the apiserver.

mod body;
mod credentials;
mod error;
mod host;
mod http1;
mod http2;
mod inbox;
mod pool;
mod prefix;
mod reply;
mod vetting;

pub use self::{
    body::{OutboundBody, PolledFrame},
    credentials::Credentials,
    error::SendError,
    pool::{Lane, Outbound, Pool},
    reply::ReplyBody,
    vetting::{WHOAMI_PATH, whoami_question},
};
