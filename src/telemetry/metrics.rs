//! Every metric of the proxy. Label values are `&'static str`, so no user, token or path can become one.

use std::sync::{LazyLock, OnceLock, atomic::AtomicU64};

use http::StatusCode;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

type Labelled<M, const LABELS: usize = 1> = Family<[(&'static str, &'static str); LABELS], M>;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

#[derive(Default)]
pub struct Metrics {
    pub ready: Gauge,
    pub enabled: Gauge,
    pub requests: Requests,
    pub refusals: Labelled<Counter>,
    pub open_streams: Labelled<Gauge>,
    pub streams_ended: Labelled<Counter>,
    pub open_connections: Labelled<Gauge>,
    pub connection_errors: Labelled<Counter>,
    pub cache_objects: Labelled<Gauge>,
    pub cache_age: Gauge<f64, AtomicU64>,
    pub cache_lookups: Labelled<Counter>,
    pub bookkeeping_writes: Labelled<Counter>,
    certificate_expiry: Labelled<Gauge>,
    pub credential_refused: Gauge,
    pub audit_dropped: Counter,
    reloads: Labelled<Counter, 2>,
    last_reload_successful: Labelled<Gauge>,
}

impl Metrics {
    /// Records that `source` was read for the first time.
    pub fn loaded(&self, source: &'static str) {
        self.last_reload_successful.get_or_create(&[("source", source)]).set(1);
        for result in ["success", "failure"] {
            let _ = self.reloads.get_or_create(&[("source", source), ("result", result)]);
        }
    }

    pub fn reloaded(&self, source: &'static str, applied: bool) {
        let result = if applied { "success" } else { "failure" };
        self.reloads.get_or_create(&[("source", source), ("result", result)]).inc();
        self.last_reload_successful.get_or_create(&[("source", source)]).set(applied.into());
    }

    /// `None` takes the series away, for a certificate that is no longer in use.
    pub fn certificate_expires(&self, certificate: &'static str, at: Option<jiff::Timestamp>) {
        let labels = [("certificate", certificate)];
        match at {
            Some(at) => drop(self.certificate_expiry.get_or_create(&labels).set(at.as_second())),
            None => drop(self.certificate_expiry.remove(&labels)),
        }
    }

    /// What every long-running command exports.
    pub fn base_registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("ace_proxy");
        let r = &mut registry;
        r.register("ready", "1 if /readyz answers 200", self.ready.clone());
        r.register("reloads", "Attempts to apply changed files", self.reloads.clone());
        r.register(
            "last_reload_successful",
            "0 while a change cannot apply",
            self.last_reload_successful.clone(),
        );
        r.register(
            "upstream_credential_refused",
            "1 while an apiserver refuses our own credential, or none can be had",
            self.credential_refused.clone(),
        );
        r.register(
            "certificate_expiry_timestamp_seconds",
            "When a certificate in use expires",
            self.certificate_expiry.clone(),
        );
        r.register("connection_errors", "Connections that ended badly", self.connection_errors.clone());
        registry
    }

    /// What commands that check tokens export.
    pub fn registry(&self) -> Registry {
        let mut registry = self.base_registry();
        let r = &mut registry;
        r.register("enabled", "1 if ACE is switched on", self.enabled.clone());
        r.register("requests", "Requests answered", self.requests.by_code.clone());
        r.register(
            "request_duration_seconds",
            "Time to the response's headers",
            self.requests.duration.clone(),
        );
        r.register("refusals", "Requests refused here", self.refusals.clone());
        r.register(
            "open_streams",
            "Open watches, logs, tunnels and large replies",
            self.open_streams.clone(),
        );
        r.register(
            "streams_ended",
            "Streams ended because their caller lost access",
            self.streams_ended.clone(),
        );
        r.register("open_connections", "Open client connections", self.open_connections.clone());
        r.register("cache_objects", "Objects in the token cache", self.cache_objects.clone());
        r.register("cache_age_seconds", "Time since the cache was confirmed fresh", self.cache_age.clone());
        r.register("cache_lookups", "Tokens looked up after a cache miss", self.cache_lookups.clone());
        r.register(
            "bookkeeping_writes",
            "Writes of lastUsedAt and needsRefresh",
            self.bookkeeping_writes.clone(),
        );
        r.register("audit_dropped", "Audit records that could not be written", self.audit_dropped.clone());
        registry
    }
}

pub struct Requests {
    by_code: Family<[(&'static str, u16); 1], Counter>,
    /// `by_code`, resolved once for each code: a lookup in the family takes a lock and a hash.
    resolved: Box<[OnceLock<Counter>]>,
    duration: Histogram,
}

impl Default for Requests {
    fn default() -> Self {
        let buckets = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];
        Self {
            by_code: Family::default(),
            resolved: (0..1000).map(|_| OnceLock::new()).collect(),
            duration: Histogram::new(buckets),
        }
    }
}

impl Requests {
    pub fn observe(&self, status: StatusCode, took: std::time::Duration) {
        let code = status.as_u16();
        self.resolved[usize::from(code)]
            .get_or_init(|| self.by_code.get_or_create_owned(&[("code", code)]))
            .inc();
        self.duration.observe(took.as_secs_f64());
    }
}

/// Counts in a gauge for as long as it lives.
pub struct Counted(Gauge);

impl Counted {
    pub fn new(family: &Labelled<Gauge>, label: &'static str, value: &'static str) -> Self {
        let gauge = family.get_or_create_owned(&[(label, value)]);
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
