//! Reaching other servers.

pub mod fetch;
