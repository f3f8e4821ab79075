//! Summary lines, which count the requests that have no record of their own.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::{AuditRecord, Origin};
use crate::common::util::text::clipped;

/// How many users and addresses a summary names. The others are counted together.
const MAX_NAMED: usize = 16;
const MAX_NAME_BYTES: usize = 128;
const OTHERS: &str = "(others)";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SummaryKind {
    /// Refused requests whose records exceeded the byte rate.
    Summary,
    /// Records that were lost while the log was stalled.
    Gap,
}

/// A count of requests without a record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Omitted {
    pub from: Timestamp,
    pub to: Timestamp,
    pub records: u64,
    pub by_reason: BTreeMap<String, u64>,
    pub by_user: BTreeMap<String, u64>,
    pub by_source: BTreeMap<String, u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary<'a> {
    pub timestamp: Timestamp,
    pub audit_id: String,
    pub stage: SummaryKind,
    #[serde(flatten)]
    pub origin: &'a Origin,
    pub omitted: Omitted,
}

impl Omitted {
    pub(super) fn starting_at(from: Timestamp) -> Self {
        let none = BTreeMap::new;
        Self { from, to: from, records: 0, by_reason: none(), by_user: none(), by_source: none() }
    }

    pub(super) fn add(&mut self, record: &AuditRecord) {
        self.to = record.timestamp;
        self.records += 1;
        count(&mut self.by_source, &record.source.ip().to_string());
        if let Some(refusal) = &record.refusal {
            count(&mut self.by_reason, refusal.reason);
        }
        if let Some(user) = &record.user {
            count(&mut self.by_user, user.name());
        }
    }
}

fn count(counts: &mut BTreeMap<String, u64>, name: &str) {
    let name = clipped(name, MAX_NAME_BYTES);
    let key = if counts.len() < MAX_NAMED || counts.contains_key(name) { name } else { OTHERS };
    *counts.entry(key.into()).or_default() += 1;
}
