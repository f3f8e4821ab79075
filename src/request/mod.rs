//! What can be read from a caller's request before anyone is known.

pub mod bearer;
mod headers;
mod kind;
mod peer;

pub use self::{
    headers::{AUDIT_ID, CallersImpersonation, NextHop, Stripped, strip_request, strip_response},
    kind::{RequestKind, decoded_path, verb},
    peer::Peer,
};
