//! What `sync` counts for one downstream cluster.

use super::{collection::Side, step::Verb};
use crate::telemetry::{Counters, Scrape};

pub struct SyncCounters {
    writes: Counters<2>,
    errors: Counters<2>,
}

impl Default for SyncCounters {
    fn default() -> Self {
        let writes = Counters::new(["side", "verb"]);
        let errors = Counters::new(["side", "operation"]);
        for verb in Verb::ALL {
            writes.start_at_zero([Side::Downstream.label(), verb.label()]);
        }
        writes.start_at_zero([Side::Management.label(), Verb::Update.label()]);
        for side in [Side::Management, Side::Downstream] {
            errors.start_at_zero([side.label(), "read"]);
            errors.start_at_zero([side.label(), "write"]);
        }
        Self { writes, errors }
    }
}

impl SyncCounters {
    pub fn wrote(&self, side: Side, verb: Verb) {
        self.writes.inc([side.label(), verb.label()]);
    }

    pub fn failed(&self, side: Side, operation: &'static str) {
        self.errors.inc([side.label(), operation]);
    }

    pub fn export(&self, scrape: &mut Scrape) {
        scrape.counters("sync_writes", "Writes that succeeded", &self.writes);
        scrape.counters("sync_errors", "Requests that failed", &self.errors);
    }
}
