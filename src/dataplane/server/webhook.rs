//! The token webhook, which answers the apiserver's `TokenReview`s as Rancher's kube-api-auth does.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    http1::{accept_until, answer_requests, await_speech, typed},
    listener::Listener,
};
use crate::{
    common::{
        refusal::{Reason, Refusal},
        telemetry::Metrics,
        util::clock::Now,
    },
    dataplane::{authn::Authenticator, proxy::report},
    net::budget::{Account, Budget, Capacity, Charge, Owner},
};

const VERSIONS: [&str; 2] = ["authentication.k8s.io/v1beta1", "authentication.k8s.io/v1"];
pub const WEBHOOK_CAPACITY: Capacity = Capacity { connections: 4096, streams: 0, bytes: 256 << 20 };
const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may be idle. This is longer than the apiserver's 90 s, so that the apiserver never
/// sends a review on a closing connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Webhook {
    pub authenticator: Authenticator,
    pub metrics: Arc<Metrics>,
    pub budget: Arc<Budget>,
}

impl Webhook {
    /// Serves until `stop` is cancelled and the reviews in flight have been answered.
    pub async fn serve(self: Arc<Self>, listener: Listener, stop: &CancellationToken) {
        let serve = |stream, source, account| {
            let webhook = self.clone();
            let stop = stop.clone();
            async move {
                let speech = stop.run_until_cancelled(await_speech(&stream, &account, BODY_TIMEOUT)).await;
                if let Some(Ok(_buffers)) = speech {
                    answer_requests(stream, IDLE_TIMEOUT, &stop, |request| {
                        webhook.answer(request, source, &account)
                    })
                    .await;
                }
            }
        };
        accept_until(listener, &self.budget, stop, serve).await;
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        source: SocketAddr,
        account: &Account,
    ) -> Response<Bytes> {
        let started = Instant::now();
        let response = self.route(request, source, account).await.unwrap_or_else(|refusal| {
            report(&refusal, source, &self.metrics);
            refusal.to_response()
        });
        self.metrics.requests.observe(response.status(), started.elapsed());
        response
    }

    async fn route(
        &self,
        request: Request<Incoming>,
        source: SocketAddr,
        account: &Account,
    ) -> Result<Response<Bytes>, Refusal> {
        match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/healthcheck") => Ok(Response::new("ok\n".into())),
            (&Method::POST, "/v1/authenticate") => {
                let mut held = account.charge(0);
                let (version, token) = read_review(request.into_body(), &mut held).await?;
                let status = self.validate(token.expose_secret(), source).await?;
                if status["authenticated"] == true {
                    // A client that has presented a valid token counts as authenticated, so a flood of
                    // connections does not evict it.
                    account.authenticate(|| Owner::Address(source.ip()))?;
                }
                let review = json!({"apiVersion": version, "kind": "TokenReview", "status": status});
                Ok(typed(StatusCode::OK, "application/json", review.to_string()))
            }
            (_, "/healthcheck") => Err(Refusal::new(Reason::MethodNotAllowed, "/healthcheck takes GET")),
            (_, "/v1/authenticate") => {
                Err(Refusal::new(Reason::MethodNotAllowed, "/v1/authenticate takes POST"))
            }
            _ => Err(Refusal::new(Reason::NotFound, "the webhook serves /v1/authenticate and /healthcheck")),
        }
    }

    /// Returns the `status` of a review. A bad token is a normal result. Only the webhook's own failure is an
    /// error, because the apiserver treats any status except 200 as an outage.
    async fn validate(&self, token: &str, source: SocketAddr) -> Result<Value, Refusal> {
        let now = Now::read();
        let credential = self.authenticator.authenticate(Some(token), None, now).await;
        match credential.and_then(|credential| self.authenticator.let_in(credential, None, now)) {
            Ok(caller) => {
                self.metrics.authenticated(caller.credential().counted_kind());
                Ok(json!({"authenticated": true, "user": caller.credential().user_info()}))
            }
            // The apiserver sends every token that its other authenticators did not recognize, so this case
            // is not logged.
            Err(refusal) if refusal.reason == Reason::ForeignToken => Ok(json!({"authenticated": false})),
            Err(refusal)
                if refusal.reason.status() == StatusCode::UNAUTHORIZED
                    || refusal.reason == Reason::Locked =>
            {
                report(&refusal, source, &self.metrics);
                Ok(json!({"authenticated": false, "error": refusal.message}))
            }
            Err(refusal) => Err(refusal),
        }
    }
}

async fn read_review(body: Incoming, held: &mut Charge) -> Result<(&'static str, SecretString), Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Review {
        api_version: Option<String>,
        kind: String,
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        token: Option<SecretString>,
    }
    // serde's own message could quote the token.
    let malformed =
        || Refusal::new(Reason::BadRequest, "the body is not a TokenReview of version v1 or v1beta1");
    let body =
        timeout(BODY_TIMEOUT, read_body(body, held)).await.unwrap_or_else(|_| Err(Refusal::cut_short()))?;
    let review: Review = serde_json::from_slice(&body).map_err(|_| malformed())?;
    let asked = review.api_version.as_deref().unwrap_or(VERSIONS[0]);
    let version = VERSIONS.into_iter().find(|version| *version == asked && review.kind == "TokenReview");
    Ok((version.ok_or_else(malformed)?, review.spec.token.unwrap_or_default()))
}

async fn read_body(mut body: Incoming, held: &mut Charge) -> Result<Vec<u8>, Refusal> {
    // Each chunk is copied, because it would otherwise keep its whole read buffer allocated.
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        whole.extend_from_slice(&frame.map_err(|_| Refusal::cut_short())?.into_data().unwrap_or_default());
        if whole.len() > MAX_BODY_BYTES {
            return Err(Refusal::new(Reason::BodyTooLarge, "a TokenReview may be at most 1 MiB"));
        }
        // The charge includes the copy of the token that parsing makes.
        held.resize(whole.capacity() + whole.len());
    }
    Ok(whole)
}
