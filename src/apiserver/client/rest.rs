//! Sending the proxy's own requests, with a common deadline and backoff.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use kube::core::params::PostParams;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::{circuit_breaker::CircuitBreaker, error::ApiError};
use crate::{
    apiserver::upstream::{
        OwnConnections, ReplyBody, Upstream, WHOAMI_PATH, credential::Cluster, self_subject_review_body,
    },
    common::identity::ANONYMOUS_USER,
};

/// How long a request may take, including retries. For a list or a watch, the deadline applies to each chunk.
pub const DEADLINE: Duration = Duration::from_secs(15);

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_BUSY_WAIT: Duration = Duration::from_millis(250);
/// How long a 429 is retried. An apiserver sends it while it warms its cache for a new CRD.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// The size limit for one object. etcd stores objects of up to 1.5 MiB, and they are larger as JSON.
pub(super) const MAX_OBJECT_BYTES: usize = 16 << 20;

/// Returns an endless series of delays that double up to about `longest`. Jitter keeps replicas from retrying
/// in step.
pub fn backoff(longest: Duration) -> ExponentialBackoff {
    doubling(longest).build()
}

fn doubling(longest: Duration) -> ExponentialBuilder {
    // Jitter can double a delay.
    ExponentialBuilder::new()
        .with_min_delay(FIRST_RETRY)
        .with_max_delay(longest / 2)
        .with_jitter()
        .without_max_times()
}

/// A client that acts as the kubeconfig's own user. It must never send a caller's request.
#[derive(Clone)]
pub struct Client {
    pub(super) connections: OwnConnections,
    breaker: Option<Arc<CircuitBreaker>>,
}

impl Client {
    pub fn new(upstream: &Upstream) -> Self {
        Self { connections: OwnConnections::new(upstream), breaker: None }
    }

    /// Returns a client whose requests, and whose clones' requests, all go through `breaker`.
    pub fn with_circuit_breaker(self, breaker: CircuitBreaker) -> Self {
        Self { breaker: Some(Arc::new(breaker)), ..self }
    }

    /// Returns a client for the same apiserver that shares no connection with this one.
    pub fn with_own_connections(&self) -> Self {
        Self { connections: OwnConnections::new(self.upstream()), breaker: self.breaker.clone() }
    }

    pub fn connections_made(&self) -> usize {
        self.connections.connections_made()
    }

    pub fn upstream(&self) -> &Upstream {
        &self.connections.upstream
    }

    /// Creates a client and waits for the cluster's credential. The apiserver is not contacted yet.
    pub async fn connect(cluster: Cluster) -> Self {
        let upstream = Upstream::start(cluster);
        upstream.started().await;
        Self::new(&upstream)
    }

    pub async fn get(&self, path: &str) -> Result<Value, ApiError> {
        self.call(Request::get(path).body(Vec::new()).map_err(ApiError::failed)?).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        object: &impl Serialize,
    ) -> Result<T, ApiError> {
        let object = serde_json::to_vec(object).map_err(ApiError::failed)?;
        self.call(kube::core::Request::new(path).create(&PostParams::default(), object)?).await
    }

    /// Returns the user name of the client's credential, or `None` if that user may not create a
    /// SelfSubjectReview.
    pub async fn whoami(&self) -> Result<Option<String>, ApiError> {
        match self.post::<Value>(WHOAMI_PATH, &self_subject_review_body()).await {
            Ok(review) => {
                Ok(Some(review["status"]["userInfo"]["username"].as_str().ok_or(ApiError::Malformed)?.into()))
            }
            Err(error) if error.to_string().contains(ANONYMOUS_USER) => Ok(Some(ANONYMOUS_USER.into())),
            Err(error) if error.is(StatusCode::FORBIDDEN) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, request: Request<Vec<u8>>) -> Result<T, ApiError> {
        let deadline = Instant::now() + DEADLINE;
        let body = self.open(request).await?;
        let json = timeout_at(deadline, whole(body)).await.map_err(|_| ApiError::Silent(DEADLINE))??;
        serde_json::from_slice(&json).map_err(|_| ApiError::Malformed)
    }

    /// Sends a request, and returns the unread body of a successful response.
    pub(super) async fn open(&self, request: Request<Vec<u8>>) -> Result<ReplyBody, ApiError> {
        let attempts = (|| self.attempt(&request))
            .retry(doubling(LONGEST_BUSY_WAIT).with_total_delay(Some(BUSY_TIMEOUT)))
            .when(|error| error.is(StatusCode::TOO_MANY_REQUESTS));
        let opened = Box::pin(async { within(DEADLINE, attempts).await? });
        match &self.breaker {
            Some(breaker) => breaker.call(opened).await,
            None => opened.await,
        }
    }

    /// Sends the request. If Rancher refuses the token and there is a newer one, the request is sent again.
    async fn attempt(&self, request: &Request<Vec<u8>>) -> Result<ReplyBody, ApiError> {
        let version = self.upstream().credential_version();
        let outcome = self.send(request.clone()).await;
        if matches!(outcome, Err(ApiError::RefusedByRancher { .. })) {
            self.upstream().read_credential_again().await;
            if self.upstream().credential_version() != version {
                return Box::pin(self.send(request.clone())).await;
            }
        }
        outcome
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<ReplyBody, ApiError> {
        let (head, body) = self.connections.send(request).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(ApiError::from_status(head.status, &whole(body).await.unwrap_or_default()))
    }
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, ApiError> {
    timeout(limit, work).await.map_err(|_| ApiError::Silent(limit))
}

async fn whole(body: ReplyBody) -> Result<Bytes, ApiError> {
    let collected = Limited::new(body, MAX_OBJECT_BYTES).collect().await;
    collected.map(|body| body.to_bytes()).map_err(|_| ApiError::Malformed)
}
