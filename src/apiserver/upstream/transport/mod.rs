//! Pools of HTTP/1.1 and HTTP/2 connections to the apiserver.

mod body;
mod credentials;
mod error;
mod host;
mod http1;
mod http2;
mod pool;
mod probe;
mod reply;
mod yielding;

pub use self::{
    body::{OutboundBody, PolledFrame},
    credentials::Credentials,
    error::SendError,
    pool::{ConnectionKind, Outbound, Pool},
    probe::{WHOAMI_PATH, self_subject_review_body},
    reply::ReplyBody,
};
