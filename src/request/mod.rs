//! Parsing a caller's request before authentication, and removing the headers that must not be forwarded.

mod backlog;
pub mod bearer;
mod expect;
mod headers;
mod info;
mod kind;
mod peer;
mod protobuf;
mod query;
mod trusted;

pub use self::{
    expect::ContinueSignal,
    headers::{
        AUDIT_ID, CallersImpersonation, NextHop, Stripped, callers_host, content_length, strip_request,
        strip_response,
    },
    info::RequestInfo,
    kind::RequestKind,
    peer::Peer,
    protobuf::{PROTOBUF_MAGIC, TypeMeta, Unknown},
    query::{has_whole_escapes, query_flag, query_values},
    trusted::{REQUEST_HEADER_SETTINGS, TrustedHeaders},
};
