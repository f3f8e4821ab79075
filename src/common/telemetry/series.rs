//! Metrics with labels.
//!
//! The metrics that count requests accept only `&'static str` values, so that no user, token or path can
//! become a label.

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

pub(super) type Labelled<M, const LABELS: usize> = Family<[(&'static str, &'static str); LABELS], M>;

/// The labels of one series, for values that are known only at run time. The values must never come from a
/// caller.
#[derive(Clone, Default)]
pub struct Labels(pub(super) Vec<(&'static str, String)>);

impl Labels {
    pub fn of(name: &'static str, value: &str) -> Self {
        Self::default().and(name, value)
    }

    pub fn and(&self, name: &'static str, value: &str) -> Self {
        // The encoder of prometheus-client does not escape label values.
        let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        Self([&self.0[..], &[(name, value)]].concat())
    }
}

/// One counter for each combination of label values. Clones share their counters.
#[derive(Clone)]
pub struct Counters<const LABELS: usize = 1> {
    names: [&'static str; LABELS],
    pub(super) family: Labelled<Counter, LABELS>,
}

impl<const LABELS: usize> Counters<LABELS> {
    pub fn new(names: [&'static str; LABELS]) -> Self {
        Self { names, family: Family::default() }
    }

    pub fn inc(&self, values: [&'static str; LABELS]) {
        self.add(values, 1);
    }

    /// Creates a series at zero. Prometheus sees no increase in a series that first appears at 1.
    pub fn start_at_zero(&self, values: [&'static str; LABELS]) {
        self.add(values, 0);
    }

    pub fn add(&self, values: [&'static str; LABELS], count: u64) {
        self.family
            .get_or_create(&std::array::from_fn(|index| (self.names[index], values[index])))
            .inc_by(count);
    }
}

/// A gauge of open connections or streams for each value of one label.
pub struct OpenCounts {
    name: &'static str,
    pub(super) family: Labelled<Gauge, 1>,
}

impl OpenCounts {
    pub fn new(name: &'static str) -> Self {
        Self { name, family: Family::default() }
    }

    pub fn open(&self, value: &'static str) -> Counted {
        let gauge = self.family.get_or_create_owned(&[(self.name, value)]);
        gauge.inc();
        Counted(gauge)
    }
}

/// A guard that decrements its gauge when it is dropped.
pub struct Counted(Gauge);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
