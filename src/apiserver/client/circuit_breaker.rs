//! A circuit breaker that limits the requests to an unreachable cluster.
//!
//! Rancher writes an audit record for each request to its tunnel, and holds a request to a disconnected
//! cluster for up to 40 s. Every watch and every write for a cluster retries independently, so they need a
//! common limit.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::error::ApiError;

const FIRST_DELAY: Duration = Duration::from_secs(2);
const MAX_DELAY: Duration = Duration::from_secs(5);

/// A circuit breaker for one cluster. After a request has failed to reach the apiserver, the others fail at once with
/// the same error. After each pause, one trial request is sent.
pub struct CircuitBreaker {
    outage: Mutex<Option<Outage>>,
    /// A lock that is held during a trial. Other requests wait for the trial's result, so that their failure
    /// cannot cancel the trial.
    trial: tokio::sync::Mutex<()>,
    connection_failed: Arc<Notify>,
}

struct Outage {
    error: ApiError,
    pause: Duration,
    next_trial: Instant,
}

impl CircuitBreaker {
    /// Creates a breaker that notifies `connection_failed` whenever a connection to the server fails.
    pub fn new(connection_failed: Arc<Notify>) -> Self {
        Self { outage: Mutex::default(), trial: tokio::sync::Mutex::default(), connection_failed }
    }

    pub(super) async fn call<T>(
        &self,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let trial = self.trial.lock().await;
        let is_trial = self.admit()?;
        let _trial = is_trial.then_some(trial);
        let outcome = request.await;
        match &outcome {
            Err(error) if error.is_unreachable() => self.record_failure(error),
            // No request was sent, because there was no credential.
            Err(ApiError::Credential(_)) => {}
            _ if is_trial => *self.outage.lock() = None,
            _ => {}
        }
        outcome
    }

    /// Fails during a pause, and otherwise returns whether the request is a trial.
    fn admit(&self) -> Result<bool, ApiError> {
        let mut outage = self.outage.lock();
        let Some(outage) = &mut *outage else { return Ok(false) };
        if Instant::now() < outage.next_trial {
            return Err(outage.error.clone());
        }
        outage.pause = (2 * outage.pause).min(MAX_DELAY);
        // The time is also set here, because the trial may be cancelled before it records a result.
        outage.next_trial = Instant::now() + outage.pause;
        Ok(true)
    }

    fn record_failure(&self, error: &ApiError) {
        let mut outage = self.outage.lock();
        let pause = outage.as_ref().map_or(FIRST_DELAY, |outage| outage.pause);
        *outage = Some(Outage { error: error.clone(), pause, next_trial: Instant::now() + pause });
        if matches!(error, ApiError::Failed(_)) {
            self.connection_failed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use http::StatusCode;
    use tokio::time::sleep;

    use super::*;

    fn disconnected() -> ApiError {
        ApiError::Gateway {
            code: StatusCode::INTERNAL_SERVER_ERROR,
            message: "cluster agent disconnected".into(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn many_callers_send_one_request_for_each_pause_until_the_cluster_is_back() {
        let breaker = CircuitBreaker::new(Arc::default());
        let start = Instant::now();
        let sent = Mutex::new(Vec::new());
        let request = async || {
            sent.lock().push(start.elapsed().as_secs());
            if start.elapsed().as_secs() < 20 { Err(disconnected()) } else { Ok(()) }
        };
        let caller = async || {
            while let Err(error) = breaker.call(request()).await {
                assert_eq!(error, disconnected());
                sleep(Duration::from_millis(50)).await;
            }
        };
        join_all([(); 3].map(|()| caller())).await;
        assert_eq!(*sent.lock(), [0, 2, 6, 11, 16, 21, 21, 21]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_apiservers_own_refusal_holds_up_nothing_and_requests_run_side_by_side() {
        let breaker = CircuitBreaker::new(Arc::default());
        let forbidden = ApiError::Status { code: StatusCode::FORBIDDEN, message: String::new(), name: None };
        assert!(breaker.call(async { Err::<(), _>(forbidden) }).await.is_err());
        let start = Instant::now();
        let slow = async || {
            sleep(Duration::from_secs(1)).await;
            Ok(())
        };
        assert_eq!(join_all([(); 3].map(|()| breaker.call(slow()))).await, [Ok(()), Ok(()), Ok(())]);
        assert_eq!(start.elapsed(), Duration::from_secs(1));
    }
}
