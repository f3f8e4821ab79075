//! The metrics of `sync`.

use std::sync::{LazyLock, atomic::AtomicU64};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{collection::Side, step::Verb};
use crate::telemetry::METRICS;

type Labelled<M, const LABELS: usize = 1> = Family<[(&'static str, &'static str); LABELS], M>;
type Seconds = Gauge<f64, AtomicU64>;

pub static SYNC_METRICS: LazyLock<SyncMetrics> = LazyLock::new(SyncMetrics::default);

#[derive(Default)]
pub struct SyncMetrics {
    pub enabled: Gauge,
    pub tokens_mirrored: Gauge,
    pub tokens_skipped: Labelled<Gauge>,
    pub lag: Seconds,
    pub cache_age: Labelled<Seconds>,
    writes: Labelled<Counter, 2>,
    errors: Labelled<Counter, 2>,
}

impl SyncMetrics {
    pub fn wrote(&self, side: Side, verb: Verb) {
        self.writes.get_or_create(&[("side", side.label()), ("verb", verb.label())]).inc();
    }

    pub fn failed(&self, side: Side, operation: &'static str) {
        self.errors.get_or_create(&[("side", side.label()), ("operation", operation)]).inc();
    }

    pub fn registry(&self) -> Registry {
        // A counter that first appears at 1 shows no increase, so each series starts at 0.
        for side in [Side::Management, Side::Downstream] {
            for operation in ["read", "write"] {
                let _ = self.errors.get_or_create(&[("side", side.label()), ("operation", operation)]);
            }
            for verb in Verb::ALL.into_iter().filter(|&verb| side == Side::Downstream || verb == Verb::Update)
            {
                let _ = self.writes.get_or_create(&[("side", side.label()), ("verb", verb.label())]);
            }
        }
        let mut registry = METRICS.base_registry();
        let r = registry.sub_registry_with_prefix("sync");
        r.register("enabled", "1 while tokens are being mirrored", self.enabled.clone());
        r.register("tokens_mirrored", "Tokens that are mirrored", self.tokens_mirrored.clone());
        r.register("tokens_skipped", "Tokens that cannot be mirrored", self.tokens_skipped.clone());
        r.register("lag_seconds", "Age of the oldest change that is seen but not applied", self.lag.clone());
        r.register("cache_age_seconds", "Time since a cluster was last heard from", self.cache_age.clone());
        r.register("writes", "Writes that succeeded", self.writes.clone());
        r.register("errors", "Requests that failed", self.errors.clone());
        registry
    }
}
