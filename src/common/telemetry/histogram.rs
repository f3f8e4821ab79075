//! The histogram of request durations. The histogram of prometheus-client takes a lock, which all workers would
//! share on every request.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::MetricType,
};

/// The upper bounds of the buckets, in seconds.
const BOUNDS: [f64; 15] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, f64::INFINITY];

/// A histogram with fixed buckets. Clones share their counts.
#[derive(Clone, Debug, Default)]
pub(super) struct DurationHistogram(Arc<Observations>);

#[derive(Debug, Default)]
struct Observations {
    microseconds: AtomicU64,
    counts: [AtomicU64; BOUNDS.len()],
}

impl DurationHistogram {
    pub fn observe(&self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        self.0.counts[BOUNDS.partition_point(|bound| *bound < seconds)].fetch_add(1, Relaxed);
        self.0.microseconds.fetch_add(duration.as_micros() as u64, Relaxed);
    }
}

impl EncodeMetric for DurationHistogram {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let buckets: Vec<_> =
            BOUNDS.into_iter().zip(self.0.counts.iter().map(|count| count.load(Relaxed))).collect();
        let sum = self.0.microseconds.load(Relaxed) as f64 / 1e6;
        encoder.encode_histogram::<NoLabelSet>(
            sum,
            buckets.iter().map(|(_, count)| count).sum(),
            &buckets,
            None,
        )
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::telemetry::Scrape;

    #[test]
    fn buckets_are_cumulative_and_include_their_upper_bound() {
        let histogram = DurationHistogram::default();
        for milliseconds in [1, 2, 100_000] {
            histogram.observe(Duration::from_millis(milliseconds));
        }
        let mut scrape = Scrape::default();
        scrape.add("t", "", histogram);
        let text = scrape.into_text();
        for line in ["le=\"0.001\"} 1", "le=\"60.0\"} 2", "le=\"+Inf\"} 3", "t_count 3", "t_sum 100.003"] {
            assert!(text.contains(line), "no {line} in {text}");
        }
    }
}
