//! kube-api-auth's protocol: the apiserver asks, by `TokenReview`, who a token belongs to.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{connection::count_error, listener::Listener};
use crate::{
    authn::Authenticator,
    proxy::report,
    refusal::{Reason, Refusal},
    telemetry::METRICS,
    util::clock::Now,
};

const VERSIONS: [&str; 2] = ["authentication.k8s.io/v1beta1", "authentication.k8s.io/v1"];
const MAX_CONNECTIONS: usize = 4096;
const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Above the apiserver's 90 s, so that it never sends a review down a connection that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Serves until `stop`, and then until the reviews under way are answered.
pub async fn serve(listener: Listener, authenticator: Arc<Authenticator>, stop: CancellationToken) {
    let connections = TaskTracker::new();
    while let Some((stream, source)) = stop.run_until_cancelled(listener.accept()).await {
        if connections.len() < MAX_CONNECTIONS {
            connections.spawn(connection(stream, source, authenticator.clone(), stop.clone()));
        } else {
            count_error("over_limit");
        }
    }
    // The next copy binds the same host port.
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn connection(
    stream: TcpStream,
    source: SocketAddr,
    authenticator: Arc<Authenticator>,
    stop: CancellationToken,
) {
    let service = service_fn(|request| async {
        let now = Now::read();
        let response = route(request, source, &authenticator).await.unwrap_or_else(|refusal| {
            report(&refusal, source);
            refusal.to_response()
        });
        METRICS.requests.observe(response.status(), now.steady.elapsed());
        Ok::<_, Infallible>(response.map(Full::new))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(64 << 10);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(BODY_TIMEOUT, connection).await;
    }
}

async fn route(
    request: Request<Incoming>,
    source: SocketAddr,
    authenticator: &Authenticator,
) -> Result<Response<Bytes>, Refusal> {
    match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/healthcheck") => Ok(Response::new("ok\n".into())),
        (&Method::POST, "/v1/authenticate") => {
            let (version, token) = read_review(request.into_body()).await?;
            let status = judge(token.expose_secret(), source, authenticator).await?;
            let review = json!({"apiVersion": version, "kind": "TokenReview", "status": status});
            let mut response = Response::new(review.to_string().into());
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            Ok(response)
        }
        (_, "/healthcheck") => Err(Refusal::new(Reason::MethodNotAllowed, "/healthcheck takes GET")),
        (_, "/v1/authenticate") => Err(Refusal::new(Reason::MethodNotAllowed, "/v1/authenticate takes POST")),
        _ => Err(Refusal::new(Reason::NotFound, "the webhook serves /v1/authenticate and /healthcheck")),
    }
}

async fn read_review(body: Incoming) -> Result<(&'static str, SecretString), Refusal> {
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
    let body = match timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err(Refusal::new(Reason::BodyTooLarge, "a TokenReview may be at most 1 MiB"));
        }
        _ => return Err(Refusal::new(Reason::BadRequest, "the request's body did not arrive whole")),
    };
    let review: Review = serde_json::from_slice(&body).map_err(|_| malformed())?;
    let asked = review.api_version.as_deref().unwrap_or(VERSIONS[0]);
    let version = VERSIONS.into_iter().find(|version| *version == asked && review.kind == "TokenReview");
    Ok((version.ok_or_else(malformed)?, review.spec.token.unwrap_or_default()))
}

/// A bad token is an answer, and only our own trouble an error: the apiserver reports any status but
/// 200 as an outage of the webhook.
async fn judge(token: &str, source: SocketAddr, authenticator: &Authenticator) -> Result<Value, Refusal> {
    match authenticator.authenticate(Some(token), None, Now::read()).await {
        Ok(caller) => Ok(json!({"authenticated": caller.identity().is_some(), "user": caller.identity()})),
        // The apiserver shows us every token that its other authenticators did not know.
        Err(refusal) if refusal.reason == Reason::ForeignToken => Ok(json!({"authenticated": false})),
        Err(refusal) if refusal.reason.status() == StatusCode::UNAUTHORIZED => {
            report(&refusal, source);
            Ok(json!({"authenticated": false, "error": refusal.message}))
        }
        Err(refusal) => Err(refusal),
    }
}
