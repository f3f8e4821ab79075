//! Metrics, readiness, and rate limiting of log lines.

mod health;
mod metrics;
mod process;
mod reloads;
mod scrape;
mod series;
mod throttle;

pub use self::{
    health::Health,
    metrics::{CredentialKind, Metrics},
    process::ProcessMetrics,
    reloads::Reloads,
    scrape::Scrape,
    series::{Counted, Counters, Labels},
    throttle::LogThrottle,
};
