//! Metrics, readiness, and keeping the log readable.

mod health;
mod metrics;
mod reloads;
mod scrape;
mod series;
mod throttle;

pub use self::{
    health::Health,
    metrics::Metrics,
    reloads::Reloads,
    scrape::Scrape,
    series::{Counted, Counters, Labels},
    throttle::LogThrottle,
};
