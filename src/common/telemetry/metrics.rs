//! The counters of the commands that authenticate requests: `serve` and `webhook`.

use std::{sync::OnceLock, time::Duration};

use http::StatusCode;
use prometheus_client::metrics::{counter::Counter, family::Family};

use super::{
    histogram::DurationHistogram,
    scrape::Scrape,
    series::{Counters, Labels, OpenCounts},
};

#[derive(Clone, Copy)]
pub enum CredentialKind {
    Token,
    Jwt,
    SignIn,
    Certificate,
    Passthrough,
}

/// The label of each [`CredentialKind`], in the order of its variants.
const CREDENTIAL_KINDS: [&str; 5] = ["token", "jwt", "sign_in", "certificate", "passthrough"];

/// The metrics of one proxy or webhook. They keep their values across reloads.
pub struct Metrics {
    pub requests: Requests,
    /// The counters are indexed by [`CredentialKind`].
    authentications: [Counter; CREDENTIAL_KINDS.len()],
    /// The counters of the legacy and the constrained mode, in that order.
    pub impersonated: [Counter; 2],
    pub local_token_uses: Counter,
    pub refusals: Counters,
    pub open_streams: OpenCounts,
    pub streams_ended: Counters,
    pub open_connections: OpenCounts,
    pub cache_lookups: Counters,
    pub bookkeeping_writes: Counters,
    pub audit_dropped: Counter,
    pub recording_gaps: Counters,
    pub recordings_deleted: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            requests: Requests::default(),
            authentications: Default::default(),
            impersonated: Default::default(),
            local_token_uses: Counter::default(),
            refusals: Counters::new(["reason"]),
            open_streams: OpenCounts::new("kind"),
            streams_ended: Counters::new(["reason"]),
            open_connections: OpenCounts::new("client_certificate"),
            cache_lookups: Counters::new(["result"]),
            bookkeeping_writes: Counters::new(["result"]),
            audit_dropped: Counter::default(),
            recording_gaps: Counters::new(["cause"]),
            recordings_deleted: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn authenticated(&self, kind: CredentialKind) {
        self.authentications[kind as usize].inc();
    }

    pub fn export(&self, scrape: &mut Scrape) {
        scrape.add("requests", "Requests answered", self.requests.by_code.clone());
        scrape.add(
            "request_duration_seconds",
            "Time to the response's headers",
            self.requests.duration.clone(),
        );
        let by_kind = CREDENTIAL_KINDS
            .into_iter()
            .zip(&self.authentications)
            .map(|(kind, count)| (Labels::of("kind", kind), count.get()));
        scrape.labelled_counters("authentications", "Requests whose credential was accepted", by_kind);
        let help = "Requests that were authenticated by a token from `token create`";
        scrape.add("local_token_uses", help, self.local_token_uses.clone());
        scrape.counters("refusals", "Requests that the proxy itself refused", &self.refusals);
        scrape.add(
            "open_streams",
            "Open watches, logs, tunnels and large replies",
            self.open_streams.family.clone(),
        );
        scrape.counters(
            "streams_ended",
            "Streams ended because their caller lost access",
            &self.streams_ended,
        );
        scrape.add("open_connections", "Open client connections", self.open_connections.family.clone());
        scrape.counters("cache_lookups", "Tokens looked up after a cache miss", &self.cache_lookups);
        scrape.counters(
            "bookkeeping_writes",
            "Writes of lastUsedAt and needsRefresh",
            &self.bookkeeping_writes,
        );
        scrape.add("audit_dropped", "Audit records that could not be written", self.audit_dropped.clone());
        scrape.counters(
            "recording_gaps",
            "Times that a session could not be recorded in full",
            &self.recording_gaps,
        );
        scrape.add(
            "recordings_deleted",
            "Recordings deleted to free disk space",
            self.recordings_deleted.clone(),
        );
    }
}

pub struct Requests {
    by_code: Family<[(&'static str, u16); 1], Counter>,
    /// The counters of `by_code`, cached for each code because a lookup in the family takes a lock and a
    /// hash.
    resolved: Box<[OnceLock<Counter>]>,
    duration: DurationHistogram,
}

impl Default for Requests {
    fn default() -> Self {
        Self {
            by_code: Family::default(),
            resolved: (0..1000).map(|_| OnceLock::new()).collect(),
            duration: DurationHistogram::default(),
        }
    }
}

impl Requests {
    pub fn observe(&self, status: StatusCode, took: Duration) {
        let code = status.as_u16();
        self.resolved[usize::from(code)]
            .get_or_init(|| self.by_code.get_or_create_owned(&[("code", code)]))
            .inc();
        self.duration.observe(took);
    }
}
