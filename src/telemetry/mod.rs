//! Metrics, readiness, and keeping the log readable.

mod health;
mod metrics;
mod throttle;

pub use self::{
    health::Health,
    metrics::{Counted, METRICS},
    throttle::LogThrottle,
};
