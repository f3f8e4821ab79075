//! Parsing an audit log in either format, for the `audit` command.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    event::ANNOTATION_PREFIX,
    summary::{Omitted, SummaryKind},
};

/// The resources and subresources for which a read grants access to something, so that an investigator must
/// see it.
const SENSITIVE_READS: [&str; 5] = ["attach", "exec", "portforward", "proxy", "secrets"];

/// A line of an audit log.
pub enum Line {
    Request(LoggedRequest),
    Omitted(SummaryKind, Omitted),
}

/// A request's record, in whichever format it was written.
pub struct LoggedRequest {
    pub time: Timestamp,
    pub json: Value,
}

impl Line {
    /// Parses a line, and returns `None` if it is not a record, such as a line of the proxy's own log. Text
    /// before the record is skipped, because `kubectl logs` adds some with `--prefix` and `--timestamps`.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let json: Value =
            serde_json::from_slice(&line[line.iter().position(|&byte| byte == b'{')?..]).ok()?;
        json.get("auditId").or(json.get("auditID"))?;
        if let Ok(kind) = SummaryKind::deserialize(own_field(&json, "stage")) {
            let omitted = match own_field(&json, "omitted") {
                Value::String(text) => serde_json::from_str(text),
                omitted => Omitted::deserialize(omitted),
            };
            return Some(Self::Omitted(kind, omitted.ok()?));
        }
        let time = json.get("timestamp").or(json.get("stageTimestamp"))?.as_str()?.parse().ok()?;
        Some(Self::Request(LoggedRequest { time, json }))
    }
}

/// Returns a field of a native record, or the equivalent annotation of an Event.
fn own_field<'a>(json: &'a Value, name: &str) -> &'a Value {
    json["annotations"].get(format!("{ANNOTATION_PREFIX}{name}")).unwrap_or(&json[name])
}

impl LoggedRequest {
    pub fn user(&self) -> Option<&str> {
        self.json["user"]["username"].as_str()
    }

    pub fn acting_as(&self) -> Option<&str> {
        self.json["impersonatedUser"]["username"].as_str()
    }

    /// Returns the caller's user name, login names and principals, and the user whom the caller impersonated.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let extras = ["username", "principalid"].map(|key| self.json["user"]["extra"][key].as_array());
        let aliases = extras.into_iter().flatten().flatten().filter_map(Value::as_str);
        self.user().into_iter().chain(aliases).chain(self.acting_as())
    }

    pub fn verb(&self) -> &str {
        self.json["verb"].as_str().unwrap_or_default()
    }

    /// Returns the request's target, including the name of the object that a create made.
    pub fn target(&self) -> String {
        let uri = self.json.get("uri").unwrap_or(&self.json["requestURI"]).as_str().unwrap_or_default();
        let path = uri.split('?').next().unwrap_or_default();
        match self.object("name") {
            Some(name) if self.verb() == "create" && self.object("subresource").is_none() => {
                format!("{path}/{name}")
            }
            _ if self.object("subresource") == Some("exec") => uri.into(),
            _ => path.into(),
        }
    }

    pub fn status(&self) -> Option<u64> {
        self.json.get("status").unwrap_or(&self.json["responseStatus"]["code"]).as_u64()
    }

    pub fn recording(&self) -> Option<&str> {
        own_field(&self.json, "recording").as_str()
    }

    /// Returns whether this is the second record of a stream. An Event has no field for that, so its status
    /// and target are used.
    pub fn ends_a_stream(&self) -> bool {
        let is_stream = self.verb() == "watch"
            || self.status() == Some(101)
            || matches!(self.object("subresource"), Some("log" | "proxy"));
        self.json["stage"] == "end"
            || self.json["stage"] == "ResponseComplete"
                && is_stream
                && self.status().is_some_and(|status| status < 300)
    }

    /// Returns whether the request changed nothing and gave no access to a Secret, a container or a port.
    pub fn is_plain_read(&self) -> bool {
        let mut parts = ["resource", "subresource"].into_iter().filter_map(|part| self.object(part));
        matches!(self.verb(), "get" | "list" | "watch") && !parts.any(|part| SENSITIVE_READS.contains(&part))
    }

    fn object(&self, part: &str) -> Option<&str> {
        self.json["objectRef"][part].as_str()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::common::util::testing::{any_json, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_record_is_found_after_a_prefix_whatever_its_fields_hold(prefix in "[^{]{0,30}", odd in any_json()) {
            let record = json!({"auditId": "a", "timestamp": "2026-01-01T00:00:00Z", "user": odd, "objectRef": odd, "annotations": odd});
            let Some(Line::Request(request)) = Line::parse(format!("{prefix}{record}\r\n").as_bytes()) else { panic!("no record") };
            prop_assert!(request.target().is_empty() && !request.is_plain_read());
        }
    }
}
