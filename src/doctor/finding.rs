//! The result of one check.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    Warn,
    Fail,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub status: CheckStatus,
    /// A stable name for scripts, such as `token.secret`.
    pub check: &'static str,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self { status: CheckStatus::Ok, check, message: message.into(), remedy: None }
    }

    pub fn warn(check: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { status: CheckStatus::Warn, check, message: message.into(), remedy: Some(remedy.into()) }
    }

    pub fn fail(check: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { status: CheckStatus::Fail, ..Self::warn(check, message, remedy) }
    }
}

const EXPIRY_NOTICE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Returns the finding for a certificate or credential that must be renewed before `end`.
pub fn expiry(check: &'static str, what: &str, end: Timestamp, remedy: &str) -> Finding {
    match end.duration_since(Timestamp::now()) {
        left if !left.is_positive() => Finding::fail(check, format!("{what} expired at {end:.0}"), remedy),
        left if left < EXPIRY_NOTICE => {
            Finding::warn(check, format!("{what} expires soon, at {end:.0}"), remedy)
        }
        _ => Finding::ok(check, format!("{what} is valid until {end:.0}")),
    }
}
