//! Why there is no token, and when to ask again.

use std::{fmt, path::PathBuf, time::Duration};

use http::StatusCode;

use crate::{config::AzureIdentity, net::fetch::FetchError, util::files::ReadError};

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
    use super::*;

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
