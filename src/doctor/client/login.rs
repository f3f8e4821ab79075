//! Asking the endpoint who the user is, and explaining a refusal.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;
use tower::BoxError;

use super::{
    connection::{self, FIX_PORT},
    target::ClientContext,
};
use crate::{
    apiserver::upstream::{WHOAMI_PATH, self_subject_review_body},
    common::{
        identity::{ExtraKey, IdentityHeaders, ImpersonationMode},
        refusal::{Reason, Refusal},
        util::text::{clipped, some_of},
    },
    doctor::finding::Finding,
    net::outbound::OutboundSocket,
    resources::rancher::describe_user,
};

const CHECK: &str = "client.login";
const STEP_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_QUOTED_BYTES: usize = 1024;

struct LoginReply {
    status: StatusCode,
    /// The body, or `Null` if it is not JSON.
    body: Value,
    /// The refusal, if ace-proxy itself refused the request.
    refusal: Option<Refusal>,
}

pub async fn examine(target: &ClientContext, link: TlsStream<OutboundSocket>) -> Finding {
    let finding = match timeout(STEP_TIMEOUT, ask(target, link)).await {
        Ok(Ok(answer)) => validate(target, &answer),
        Ok(Err(error)) => connection::broken(target, &*error),
        Err(_) => {
            let message =
                format!("{} did not answer a request within {STEP_TIMEOUT:?}", target.endpoint.address());
            Finding::fail(
                CHECK,
                message,
                "ask an administrator to check ace-proxy's /readyz, and the apiserver",
            )
        }
    };
    let message = target.without_secret(&finding.message);
    Finding { message: clipped(&message, MAX_QUOTED_BYTES).into(), ..finding }
}

async fn ask(target: &ClientContext, link: TlsStream<OutboundSocket>) -> Result<LoginReply, BoxError> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(link)).await?;
    let asking = async move { send_review(&mut sender, target).await };
    // A TLS alert that arrived before the request was written appears as the connection's error, and not the
    // request's.
    match tokio::join!(asking, connection) {
        (Err(_), Err(cause)) => Err(cause.into()),
        (answer, _) => answer,
    }
}

async fn send_review(
    sender: &mut SendRequest<Full<Bytes>>,
    target: &ClientContext,
) -> Result<LoginReply, BoxError> {
    let mut request = Request::builder()
        .method(Method::POST)
        .uri(format!("{}{WHOAMI_PATH}", target.endpoint.prefix))
        .header(header::HOST, &target.endpoint.host_header)
        .header(header::USER_AGENT, concat!("ace-proxy-doctor/", env!("CARGO_PKG_VERSION")))
        .header(header::CONTENT_TYPE, "application/json");
    if let Some(token) = &target.token {
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))?;
        authorization.set_sensitive(true);
        request = request.header(header::AUTHORIZATION, authorization);
    }
    if let Some((claims, headers)) = target.acting_as.as_ref().zip(request.headers_mut()) {
        claims.write_headers(IdentityHeaders::Impersonation(ImpersonationMode::Legacy), headers)?;
    }
    sender.ready().await?;
    let (head, body) = sender
        .send_request(request.body(Full::from(self_subject_review_body().to_string()))?)
        .await?
        .into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes();
    let body = serde_json::from_slice(&body).unwrap_or_default();
    Ok(LoginReply { status: head.status, refusal: Refusal::from_status(&body), body })
}

fn validate(target: &ClientContext, LoginReply { status, body, refusal }: &LoginReply) -> Finding {
    let address = target.endpoint.address();
    let message = body["message"].as_str().unwrap_or_default();
    let look_up = match target.pasted_token() {
        _ if target.plugin.is_some() => target.plugin_remedy(),
        Some(token) => format!(
            "the token must be current, scoped to this cluster and mirrored here: an administrator learns which it is not from `ace-proxy doctor --token-name {}`",
            token.name
        ),
        None => "give the kubeconfig's user a Rancher token (NAME:SECRET), or another credential that the proxy is set to take".into(),
    };
    let is_anonymous = target.token.is_none() && target.certificate.is_none();
    let (problem, remedy) = match (body["kind"].as_str(), status.as_u16(), refusal) {
        (Some("Status"), 401 | 403, _) if is_anonymous => ("the kubeconfig's user has no token".into(), look_up),
        (Some("SelfSubjectReview"), ..) => return identity(body),
        (Some("Status"), 403, _) if target.acting_as.is_some() && message.contains("cannot impersonate") => (
            format!("the kubeconfig's `as` is refused: {message}"),
            "remove the `as` fields from the kubeconfig's user, or grant that user the verb impersonate".into(),
        ),
        (_, _, Some(cause @ Refusal { reason: Reason::InvalidCertificate, .. })) => {
            return connection::certificate_failure(target, &format!("says that {cause}"));
        }
        (_, 401, Some(cause)) => (format!("ace-proxy refuses the credential (401): {cause}"), look_up),
        (_, 403, Some(cause)) => {
            let remedy = match cause.reason {
                Reason::Locked => "an administrator sees the locks with `ace-proxy lock list`",
                _ => "an administrator learns more from `ace-proxy doctor --config FILE --principal PRINCIPAL`",
            };
            (format!("ace-proxy refuses the user (403): {cause}"), remedy.into())
        }
        (_, _, Some(cause)) => (
            format!("ace-proxy answers {status}: {cause}"),
            "the kubeconfig is not at fault; an administrator learns more from `ace-proxy doctor --config FILE`".into(),
        ),
        (Some("Status"), 401, None) => (
            format!("{address} answers 401 and is not ace-proxy; if it is the apiserver's own port, that takes Rancher's tokens only through a webhook"),
            format!("{FIX_PORT}. If the webhook is meant, {look_up}"),
        ),
        (Some("Status"), 403, None) if !message.contains("system:anonymous") => {
            let remedy = "bind the user to the ClusterRole system:basic-user, as every user is by default";
            return Finding::warn(CHECK, format!("the user is let in, but may not ask as whom: {message}"), remedy);
        }
        (Some("Status"), 403, None) => ("the server ignores the credential and sees system:anonymous".into(), FIX_PORT.into()),
        (Some("Status"), ..) => (format!("{address} answers {status}: {message}"), "ask an administrator to check the apiserver".into()),
        _ => (format!("{address} answers {status}, and not as Kubernetes does, so the host or port is wrong"), FIX_PORT.into()),
    };
    Finding::fail(CHECK, problem, remedy)
}

fn identity(review: &Value) -> Finding {
    let info = &review["status"]["userInfo"];
    let groups: Vec<_> = info["groups"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let mut keys = [ExtraKey::USERNAME].into_iter().chain(ExtraKey::USERNAME.with_domain());
    let login_name = keys.find_map(|key| info["extra"][key.key()][0].as_str());
    let user = describe_user(info["username"].as_str().unwrap_or_default(), login_name);
    Finding::ok(CHECK, format!("the apiserver knows the user as {user}, in the groups {}", some_of(&groups)))
}
