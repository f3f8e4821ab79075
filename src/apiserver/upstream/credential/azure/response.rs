//! The responses of Azure's token endpoints, and when to retry after each error.

use std::{fmt, path::PathBuf, time::Duration};

use http::{StatusCode, header::RETRY_AFTER};
use jiff::Timestamp;
use secrecy::SecretString;
use serde_json::Value;

use crate::{
    common::{
        config::AzureIdentity,
        util::{
            files::ReadError,
            text::{clipped, printable},
        },
    },
    net::outbound::fetch::{FetchError, FetchedDocument},
};

const MAX_ERROR_BYTES: usize = 600;

pub struct AzureToken {
    pub secret: SecretString,
    pub expires_at: Timestamp,
}

/// Parses a token endpoint's response. `assertion` is the secret that was sent, which must not appear in an
/// error.
pub(super) fn read(
    answer: &FetchedDocument,
    asked_at: Timestamp,
    assertion: Option<&str>,
) -> Result<AzureToken, Problem> {
    let json = serde_json::from_slice::<Value>(&answer.body).unwrap_or_default();
    if !answer.status.is_success() {
        let retry_after = answer.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        return Err(Problem::Refused {
            status: answer.status,
            text: explanation(&json, &answer.body, assertion),
            retry_after: retry_after.map(Duration::from_secs),
        });
    }
    let secret = json["access_token"].as_str().filter(|token| !token.is_empty());
    Ok(AzureToken {
        secret: secret.ok_or(Problem::Unreadable("holds no access_token"))?.into(),
        expires_at: expiry(&json, asked_at)
            .ok_or(Problem::Unreadable("does not say when the token expires"))?,
    })
}

/// Returns the earlier of Azure's two expiry times. `expires_in` can be stale for a token that Azure had
/// cached, and `expires_on` depends on Azure's clock. A time in the past is used only if both are in the
/// past.
fn expiry(json: &Value, asked_at: Timestamp) -> Option<Timestamp> {
    // The metadata service writes numbers as strings.
    let seconds = |name: &str| json[name].as_i64().or_else(|| json[name].as_str()?.parse().ok());
    let relative = seconds("expires_in").and_then(|life| asked_at.as_second().checked_add(life));
    let ends = relative.into_iter().chain(seconds("expires_on"));
    ends.filter_map(|end| Timestamp::from_second(end).ok()).min_by_key(|&end| (end <= asked_at, end))
}

fn explanation(json: &Value, body: &[u8], assertion: Option<&str>) -> String {
    let parts = [&json["error"], &json["error_description"], &json["error"]["message"], &json["message"]];
    let mut text = match json {
        Value::Null => String::from_utf8_lossy(body).into_owned(),
        _ => parts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": "),
    };
    if let Some(assertion) = assertion {
        text = text.replace(assertion, "[the federated token]");
    }
    match text.split_whitespace().collect::<Vec<_>>().join(" ") {
        line if line.is_empty() => "no reason given".into(),
        line => printable(clipped(&line, MAX_ERROR_BYTES)),
    }
}

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(5);

/// A failure to obtain a token from Azure. The message never quotes a token.
#[derive(Debug, thiserror::Error)]
pub struct AzureError {
    pub(super) identity: AzureIdentity,
    pub(super) problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("{0} {1}")]
    Setting(&'static str, &'static str),
    #[error("{0} is not set; Azure sets it in pods labelled azure.workload.identity/use=true")]
    Unset(&'static str),
    #[error(transparent)]
    TokenFile(#[from] ReadError),
    #[error("the federated token file {} is empty", .0.display())]
    EmptyTokenFile(PathBuf),
    #[error("cannot ask {0}: {1}")]
    Unreachable(String, FetchError),
    #[error("Azure answered {status}: {text}")]
    Refused { status: StatusCode, text: String, retry_after: Option<Duration> },
    #[error("Azure's answer {0}")]
    Unreadable(&'static str),
}

impl fmt::Display for AzureError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.identity {
            AzureIdentity::Managed => write!(f, "Azure managed identity: {}", self.problem),
            AzureIdentity::Workload => write!(f, "Azure workload identity: {}", self.problem),
        }
    }
}

impl AzureError {
    /// Returns how long to wait after this error, which followed `failures` other errors in a row.
    pub fn retry_delay(&self, failures: u32) -> Duration {
        let backoff = Duration::from_secs(2u64.saturating_pow(failures)).min(LONGEST_BACKOFF);
        let Problem::Refused { status, retry_after, .. } = self.problem else { return backoff };
        // A retry cannot fix the other errors, but an operator can, and the proxy should then recover without
        // a restart.
        let wait = if self.is_passing(status) { backoff } else { LONGEST_BACKOFF };
        wait.max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER))
    }

    fn is_passing(&self, status: StatusCode) -> bool {
        match status.as_u16() {
            // The metadata service returns these codes while it is being updated.
            404 | 410 => self.identity == AzureIdentity::Managed,
            408 | 429 | 500.. => true,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn outcome(status: u16, body: impl ToString) -> Result<i64, String> {
        let status = status.try_into().unwrap();
        let body = body.to_string().into();
        let answer = FetchedDocument { status, headers: Default::default(), body };
        let token = read(&answer, Timestamp::from_second(1000).unwrap(), Some("s3cret"));
        token.map(|token| token.expires_at.as_second()).map_err(|problem| problem.to_string())
    }

    #[test]
    fn the_earlier_expiry_that_is_still_ahead_wins() {
        let expiry =
            |within, on| outcome(200, json!({"access_token": "t", "expires_in": within, "expires_on": on}));
        assert_eq!(expiry(json!("3599"), json!("1060")), Ok(1060));
        assert_eq!(expiry(json!(60), json!(null)), Ok(1060));
        assert_eq!(expiry(json!("60"), json!("900")), Ok(1060));
        assert_eq!(expiry(json!(i64::MAX), json!(900)), Ok(900));
        assert!(expiry(json!("soon"), json!(null)).is_err());
    }

    #[test]
    fn errors_are_one_line_and_hold_no_token() {
        let body = json!({"error": "invalid_client", "error_description": "AADSTS1: s3cret\r\nTrace ID: 7"});
        assert_eq!(
            outcome(401, body).unwrap_err(),
            "Azure answered 401 Unauthorized: invalid_client: AADSTS1: [the federated token] Trace ID: 7"
        );
        assert!(outcome(403, "blocked by policy\n").unwrap_err().ends_with(": blocked by policy"));
        assert!(!outcome(200, r#"{"access_token": "t0ken", "#).unwrap_err().contains("t0ken"));
        assert!(!outcome(500, json!({"access_token": "t0ken"})).unwrap_err().contains("t0ken"));
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn any_error_body_makes_a_bounded_line(body in "(?s).{0,2000}") {
            let line = outcome(500, body).unwrap_err();
            prop_assert!(line.len() < 8 * MAX_ERROR_BYTES && !line.contains(char::is_control));
        }
    }

    fn delays(identity: AzureIdentity, status: u16, retry_after: Option<u64>) -> [u64; 4] {
        let status = status.try_into().unwrap();
        let retry_after = retry_after.map(Duration::from_secs);
        let error =
            AzureError { identity, problem: Problem::Refused { status, text: "".into(), retry_after } };
        [0, 1, 4, u32::MAX].map(|failures| error.retry_delay(failures).as_secs())
    }

    #[test]
    fn passing_faults_back_off_and_others_wait_for_an_operator() {
        for status in [404, 410, 429, 500, 503] {
            assert_eq!(delays(AzureIdentity::Managed, status, None), [1, 2, 16, 30], "{status}");
        }
        for status in [302, 400, 401, 403] {
            assert_eq!(delays(AzureIdentity::Managed, status, None), [30; 4], "{status}");
        }
        assert_eq!(delays(AzureIdentity::Workload, 404, None), [30; 4]);
    }

    #[test]
    fn retry_after_is_obeyed_within_reason() {
        assert_eq!(delays(AzureIdentity::Managed, 429, Some(7)), [7, 7, 16, 30]);
        assert_eq!(delays(AzureIdentity::Workload, 503, Some(u64::MAX)), [300; 4]);
    }
}
