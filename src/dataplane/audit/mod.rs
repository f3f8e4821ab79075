//! The audit log, which has one JSON line for each request and two for a stream.
//!
//! A request is forwarded only after queue space for its record has been reserved from its caller's own
//! share. The records of refused requests have a separate byte rate, and those beyond the rate are counted in
//! a summary line.

mod capture;
mod event;
mod log;
mod outcome;
mod queue;
mod record;
mod request;
mod search;
mod summary;

pub use self::{
    log::AuditLog,
    request::Auditor,
    search::{Line, LoggedRequest},
    summary::SummaryKind,
};
pub(in crate::dataplane) use self::{record::Traffic, request::RequestAudit};
