//! Counting and logging refusals.

use std::net::SocketAddr;

use http::StatusCode;
use tracing::{info, warn};

use crate::{
    refusal::Refusal,
    telemetry::{LogThrottle, Metrics},
};

/// There are two throttles, so that a flood of bad credentials cannot suppress the lines about the proxy's
/// own errors.
static CALLERS_FAULTS: LogThrottle = LogThrottle::per_second(5);
static OWN_FAULTS: LogThrottle = LogThrottle::per_second(1);

/// Counts a refusal, and logs it with the detail that the caller does not receive.
pub fn report(refusal: &Refusal, source: SocketAddr, metrics: &Metrics) {
    let reason = refusal.reason.label();
    let detail = refusal.detail.as_deref();
    let cause = &*refusal.message;
    metrics.refusals.inc([reason]);
    if refusal.reason.status() < StatusCode::INTERNAL_SERVER_ERROR {
        if let Some(suppressed) = CALLERS_FAULTS.admit() {
            info!(reason, %source, detail, cause, suppressed, "refused a request");
        }
    } else if let Some(suppressed) = OWN_FAULTS.admit() {
        warn!(reason, %source, detail, cause, suppressed, "could not serve a request");
    }
}
