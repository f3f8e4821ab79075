//! Building one response to `/metrics`.
//!
//! The response is built anew for each scrape, so a gauge is read from the state that it describes and is not
//! stored.

use std::{fs, sync::atomic::AtomicU64, time::Duration};

use jiff::Timestamp;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        TypedMetric,
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::{Metric, Registry},
};

use super::series::{Counters, Labels};
use crate::common::util::os;

#[derive(Default)]
pub struct Scrape(Registry);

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
        self.labelled_gauges(
            name,
            help,
            values.into_iter().map(|(labelled, value)| (Labels::of(label, labelled), value)),
        );
    }

    pub fn seconds(&mut self, name: &str, help: &str, value: Duration) {
        self.add(name, help, ConstGauge::new(value.as_secs_f64()));
    }

    pub fn labelled_counters(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        self.add_family(name, help, values, |counter: &Counter, value| {
            counter.inc_by(value);
        });
    }

    pub fn labelled_gauges(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, i64)>,
    ) {
        self.add_family(name, help, values, |gauge: &Gauge, value| {
            gauge.set(value);
        });
    }

    pub fn labelled_seconds(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, Duration)>,
    ) {
        self.add_family(name, help, values, |gauge: &Gauge<f64, AtomicU64>, value| {
            gauge.set(value.as_secs_f64());
        });
    }

    fn add_family<M: Metric + TypedMetric + Default, V>(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, V)>,
        set: impl Fn(&M, V),
    ) {
        let family = Family::<Vec<(&'static str, String)>, M>::default();
        for (Labels(labels), value) in values {
            if labels.is_empty() {
                // A family would encode an unlabelled series with empty braces.
                let alone = M::default();
                set(&alone, value);
                return self.add(name, help, alone);
            }
            set(&family.get_or_create(&labels), value);
        }
        self.add(name, help, family);
    }

    pub(super) fn add(&mut self, name: &str, help: &str, metric: impl Metric) {
        self.add_unprefixed(&format!("ace_proxy_{name}"), help, metric);
    }

    pub(super) fn add_unprefixed(&mut self, name: &str, help: &str, metric: impl Metric) {
        self.0.register(name, help, metric);
    }

    pub fn into_text(self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.0).expect("a String takes any write");
        text
    }
}

pub struct ProcessMetrics {
    started: Timestamp,
}

impl ProcessMetrics {
    pub fn starting_now() -> Self {
        Self { started: Timestamp::now() }
    }

    /// Adds the metrics to `scrape`. Those that come from `/proc` are omitted if `/proc` is not mounted.
    pub fn export(&self, scrape: &mut Scrape) {
        let version = Labels::of("version", env!("CARGO_PKG_VERSION"));
        scrape.labelled_gauges("build_info", "Always 1; the label is the version", [(version, 1)]);

        if let Some(seconds) = os::cpu_seconds() {
            scrape.add_unprefixed(
                "process_cpu_seconds",
                "User and system CPU time",
                ConstCounter::new(seconds),
            );
        }

        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let number = |key: &str| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<i64>().ok())
        };
        let gauges = [
            ("process_start_time_seconds", "When the process started", Some(self.started.as_second())),
            ("process_resident_memory_bytes", "Resident memory", number("VmRSS:").map(|kib| kib << 10)),
            ("process_virtual_memory_bytes", "Virtual memory", number("VmSize:").map(|kib| kib << 10)),
            ("process_threads", "Threads", number("Threads:")),
            (
                "process_open_fds",
                "Open file descriptors",
                fs::read_dir("/proc/self/fd").ok().map(|open| open.count() as i64),
            ),
            (
                "process_max_fds",
                "The limit on open file descriptors",
                os::open_file_limit().and_then(|limit| limit.try_into().ok()),
            ),
        ];
        for (name, help, value) in gauges {
            if let Some(value) = value {
                scrape.add_unprefixed(name, help, ConstGauge::new(value));
            }
        }
    }
}
