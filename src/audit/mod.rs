//! The audit log: one JSON line for each request, and two for a stream.

mod capture;
mod event;
mod record;
mod trail;
mod writer;

pub use self::{
    record::Traffic,
    trail::{AuditTrail, Auditor},
    writer::{AuditLog, OpenError},
};
