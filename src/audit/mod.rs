//! The audit log: one JSON line for each request, and two for a stream.
//!
//! A request is forwarded only once there is room for its record, in its caller's own share of the queue. Requests that
//! are never forwarded have a byte rate of their own, and the rest of them are summed up.

mod capture;
mod destination;
mod event;
mod log;
mod outcome;
mod queue;
mod record;
mod search;
mod summary;
mod trail;

pub use self::{
    log::AuditLog,
    record::Traffic,
    search::{Line, LoggedRequest},
    summary::SummaryKind,
    trail::{AuditTrail, Auditor},
};
