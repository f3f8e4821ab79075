//! The metrics of `sync`.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::{collection::Side, step::Verb};
use crate::{
    common::telemetry::{Labels, Scrape},
    resources::rancher::ClusterId,
};

const SIDES: [Side; 2] = [Side::Management, Side::Downstream];

#[derive(Clone, Copy)]
pub enum Operation {
    Read,
    Write,
}

#[derive(Default)]
pub struct SyncCounters {
    /// The successful writes, indexed by side and then by verb.
    writes: [[AtomicU64; Verb::ALL.len()]; 2],
    /// The failed requests, indexed by side and then by operation.
    errors: [[AtomicU64; 2]; 2],
}

impl SyncCounters {
    pub fn wrote(&self, side: Side, verb: Verb) {
        self.writes[side as usize][verb as usize].fetch_add(1, Relaxed);
    }

    pub fn failed(&self, side: Side, operation: Operation) {
        self.errors[side as usize][operation as usize].fetch_add(1, Relaxed);
    }

    /// Exports each set of counters, labelled with its cluster if it has one.
    pub fn export(scrape: &mut Scrape, all: &[(Option<&ClusterId>, &Self)]) {
        let mut writes = Vec::new();
        let mut errors = Vec::new();
        for (id, counters) in all {
            for side in SIDES {
                let labels = labels(*id).and("side", side.label());
                // `sync` only ever updates Rancher's objects.
                for verb in
                    Verb::ALL.into_iter().filter(|verb| side == Side::Downstream || *verb == Verb::Update)
                {
                    let count = counters.writes[side as usize][verb as usize].load(Relaxed);
                    writes.push((labels.and("verb", verb.label()), count));
                }
                for (operation, label) in [(Operation::Read, "read"), (Operation::Write, "write")] {
                    let count = counters.errors[side as usize][operation as usize].load(Relaxed);
                    errors.push((labels.and("operation", label), count));
                }
            }
        }
        scrape.labelled_counters("sync_writes", "Writes that succeeded", writes);
        scrape.labelled_counters("sync_errors", "Requests that failed", errors);
    }
}

/// The gauges of one cluster's mirror.
#[derive(Default)]
pub struct MirrorMetrics {
    /// The cluster's id, or `None` if the process serves only this cluster.
    pub cluster: Option<ClusterId>,
    pub is_on: bool,
    pub active: i64,
    pub inactive: BTreeMap<&'static str, i64>,
    pub skipped: BTreeMap<&'static str, i64>,
    pub unproven: i64,
    pub people: i64,
    pub is_directory_followed: bool,
    pub lag: Duration,
    pub management_age: Duration,
    pub downstream_age: Duration,
}

impl MirrorMetrics {
    pub fn export(scrape: &mut Scrape, all: &[Self]) {
        let each = || all.iter().map(|metrics| (labels(metrics.cluster.as_ref()), metrics));
        let mut gauge = |name, help, value: fn(&Self) -> i64| {
            scrape.labelled_gauges(name, help, each().map(|(labels, metrics)| (labels, value(metrics))));
        };
        gauge("sync_enabled", "1 while tokens are being mirrored", |metrics| metrics.is_on.into());
        gauge("sync_tokens_mirrored", "Mirrored tokens that the proxy takes", |metrics| metrics.active);
        let help = "Copies that Rancher can no longer revoke, and that are kept because the cluster could not be verified";
        gauge("sync_tokens_unproven", help, |metrics| metrics.unproven);
        gauge("sync_directory_people", "People in the downstream directory", |metrics| metrics.people);
        let help = "1 while the directory follows roles and access modes";
        gauge("sync_directory_followed", help, |metrics| metrics.is_directory_followed.into());

        let inactive = each().flat_map(|(labels, metrics)| by(labels, "state", &metrics.inactive));
        scrape.labelled_gauges("sync_tokens_inactive", "Mirrored tokens that the proxy refuses", inactive);
        let skipped = each().flat_map(|(labels, metrics)| by(labels, "reason", &metrics.skipped));
        scrape.labelled_gauges("sync_tokens_skipped", "Tokens that cannot be mirrored", skipped);

        let help = "Age of the oldest change that is seen but not applied";
        scrape.labelled_seconds(
            "sync_lag_seconds",
            help,
            each().map(|(labels, metrics)| (labels, metrics.lag)),
        );
        let ages = each().flat_map(|(labels, metrics)| {
            [(Side::Management, metrics.management_age), (Side::Downstream, metrics.downstream_age)]
                .map(|(side, age)| (labels.and("side", side.label()), age))
        });
        scrape.labelled_seconds("sync_cache_age_seconds", "Time since a cluster was last heard from", ages);
    }
}

pub fn labels(cluster: Option<&ClusterId>) -> Labels {
    cluster.map_or_else(Labels::default, |id| Labels::of("cluster", id.as_str()))
}

fn by(
    labels: Labels,
    name: &'static str,
    counts: &BTreeMap<&'static str, i64>,
) -> impl Iterator<Item = (Labels, i64)> {
    counts.iter().map(move |(value, count)| (labels.and(name, value), *count))
}
