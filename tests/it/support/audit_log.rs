//! Reading an audit log.

use std::{fs, path::PathBuf};

use serde_json::Value;

use super::{client::Reply, scratch::unique, space::Space, wait::eventually};

pub struct Log(pub PathBuf);

impl Log {
    pub fn new(space: &Space) -> Self {
        Self(space.cluster.folder().join(unique("audit")))
    }

    pub fn text(&self) -> String {
        fs::read_to_string(&self.0).unwrap_or_default()
    }

    pub fn records(&self) -> Vec<Value> {
        self.text().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits for the record that has `value` at `key`.
    #[track_caller]
    pub fn find(&self, key: &str, value: &str) -> Value {
        let found = || self.records().into_iter().find(|record| record[key] == value);
        eventually(&format!("a record has {key} {value}"), || found().is_some());
        found().unwrap()
    }

    #[track_caller]
    pub fn of(&self, reply: &Reply) -> Value {
        self.find("auditId", reply.headers["audit-id"].to_str().unwrap())
    }
}
