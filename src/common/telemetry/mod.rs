//! Metrics, readiness, and rate limiting of log lines.

mod health;
mod histogram;
mod metrics;
mod reloads;
mod scrape;
mod series;
mod throttle;

pub use self::{
    health::Health,
    metrics::{CredentialKind, Metrics},
    reloads::Reloads,
    scrape::{ProcessMetrics, Scrape},
    series::{Counted, Counters, Labels},
    throttle::LogThrottle,
};
