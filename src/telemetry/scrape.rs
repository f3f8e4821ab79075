//! One answer to `/metrics`.
//!
//! It is put together anew each time, so a gauge is read from the state that it describes and is kept nowhere.

use std::{sync::atomic::AtomicU64, time::Duration};

use prometheus_client::{
    encoding::text::encode,
    metrics::gauge::{ConstGauge, Gauge},
    registry::{Metric, Registry},
};

use super::series::{Counters, Labelled};

pub struct Scrape(Registry);

impl Default for Scrape {
    fn default() -> Self {
        Self(Registry::with_prefix("ace_proxy"))
    }
}

impl Scrape {
    pub fn counters<const LABELS: usize>(&mut self, name: &str, help: &str, counters: &Counters<LABELS>) {
        self.add(name, help, counters.family.clone());
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<i64>) {
        self.add(name, help, ConstGauge::new(value.into()));
    }

    pub fn gauges(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (&'static str, i64)>,
    ) {
        let family = Labelled::<Gauge, 1>::default();
        for (labelled, value) in values {
            family.get_or_create(&[(label, labelled)]).set(value);
        }
        self.add(name, help, family);
    }

    pub fn seconds(&mut self, name: &str, help: &str, value: Duration) {
        self.add(name, help, ConstGauge::new(value.as_secs_f64()));
    }

    pub fn durations(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (&'static str, Duration)>,
    ) {
        let family = Labelled::<Gauge<f64, AtomicU64>, 1>::default();
        for (labelled, value) in values {
            family.get_or_create(&[(label, labelled)]).set(value.as_secs_f64());
        }
        self.add(name, help, family);
    }

    pub(super) fn add(&mut self, name: &str, help: &str, metric: impl Metric) {
        self.0.register(name, help, metric);
    }

    pub fn into_text(self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.0).expect("a String takes any write");
        text
    }
}
