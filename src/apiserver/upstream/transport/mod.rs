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

pub(super) use self::probe::validate_impersonation;
pub use self::{
    body::{OutboundBody, PolledFrame},
    credentials::Credentials,
    error::SendError,
    pool::{ConnectionKind, Outbound, Pool},
    probe::{
        VERSION_PATH, WHOAMI_PATH, has_passed_flow_control, impersonation_probe_identity,
        self_subject_review_body,
    },
    reply::ReplyBody,
};
