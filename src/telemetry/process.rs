//! The standard `process_*` metrics of Prometheus clients.

use std::fs;

use jiff::Timestamp;
use prometheus_client::metrics::{counter::ConstCounter, gauge::ConstGauge};
use rustix::{
    process::{Resource, getrlimit},
    time::{ClockId, clock_gettime},
};

use super::{scrape::Scrape, series::Labels};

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

        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let seconds = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
        scrape.add_unprefixed("process_cpu_seconds", "User and system CPU time", ConstCounter::new(seconds));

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
                getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()),
            ),
        ];
        for (name, help, value) in gauges {
            if let Some(value) = value {
                scrape.add_unprefixed(name, help, ConstGauge::new(value));
            }
        }
    }
}
