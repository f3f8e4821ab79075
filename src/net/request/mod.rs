//! Parsing a caller's request before authentication, and removing the headers that must not be forwarded.

pub mod bearer;
mod connection;
mod headers;
mod info;
mod protobuf;
mod trusted;

pub use self::{
    connection::{ContinueSignal, Peer},
    headers::{
        AUDIT_ID, CallersImpersonation, NextHop, Stripped, callers_host, content_length, strip_request,
        strip_response,
    },
    info::{RequestInfo, RequestKind, has_whole_escapes, query_flag, query_values},
    protobuf::{PROTOBUF_MAGIC, TypeMeta, Unknown},
    trusted::{REQUEST_HEADER_SETTINGS, TrustedHeaders},
};
