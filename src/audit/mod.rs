//! The audit log: one JSON line for each request, and two for a stream.

mod capture;
mod trail;
mod writer;

pub use self::{
    trail::{AuditTrail, Auditor},
    writer::{AuditLog, OpenError},
};
