//! Verifying how a connection's apiserver treats identity headers, before the connection carries a caller's
//! request.
//!
//! One address can have several apiservers, and a restart can change their flags or their version, so each
//! connection is probed. An apiserver that treats a front proxy's certificate as an ordinary client certificate
//! ignores `X-Remote-*`, and would run every request as the certificate's own user. An apiserver without
//! constrained impersonation would refuse a request that may be impossible to send again, such as an upload.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header, uri::PathAndQuery};
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, json};
use tokio::time::timeout;
use tower::BoxError;

use super::{credentials::Credentials, error::SendError, host::under_prefix};
use crate::{
    common::identity::{Claims, ExtraKey, Identity, IdentityHeaders, ImpersonationMode},
    net::{outbound::Endpoint, request::strip_request},
};

pub const WHOAMI_PATH: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
/// A path that only the apiserver itself answers, and that every user may read.
pub const VERSION_PATH: &str = "/version";
/// The user that the probe of constrained impersonation names. No role is bound to this name.
const IMPERSONATED_NAME: &str = "ace-proxy:impersonation-check";
/// The user, group and extra value that a front proxy's probe sends. No role is bound to this name.
const FRONT_PROXY_NAME: &str = "ace-proxy:front-proxy-check";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 16 << 10;

pub fn self_subject_review_body() -> Value {
    json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
}

/// Returns whether a response has the header of API Priority and Fairness. That filter runs only after
/// impersonation has succeeded, but it can be switched off, and it skips long-running requests except watches.
pub fn has_passed_flow_control(headers: &HeaderMap) -> bool {
    headers.contains_key("x-kubernetes-pf-flowschema-uid")
}

/// Returns the identity with which the proxy tests constrained impersonation.
pub fn impersonation_probe_identity() -> Identity {
    let claims = Claims::new(IMPERSONATED_NAME, [IMPERSONATED_NAME]);
    claims.and_then(|claims| Identity::admit(Arc::new(claims), &[])).expect("the name is well-formed")
}

/// The probe that a new connection must pass.
#[derive(Clone, Copy, Default)]
pub enum ConnectionProbe {
    #[default]
    None,
    FrontProxy,
    ConstrainedImpersonation,
}

impl ConnectionProbe {
    /// Probes a connection. `send` sends a request with the given head, path and body on that connection.
    pub(super) async fn verify<B: Body<Error: Into<BoxError>>>(
        self,
        endpoint: &Endpoint,
        authorization: Option<&HeaderValue>,
        send: impl AsyncFnOnce(Request<()>, PathAndQuery, Bytes) -> Result<Response<B>, SendError>,
    ) -> Result<(), SendError> {
        let mut head = Request::new(());
        let (path, body) = match self {
            Self::None => return Ok(()),
            Self::FrontProxy => {
                *head.method_mut() = Method::POST;
                head.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
                front_proxy_identity().write_headers(IdentityHeaders::FrontProxy, head.headers_mut())?;
                (WHOAMI_PATH, self_subject_review_body().to_string().into())
            }
            Self::ConstrainedImpersonation => {
                let identity = impersonation_probe_identity();
                let credentials =
                    Credentials::OnBehalfOf(authorization, &identity, ImpersonationMode::Constrained);
                *head.headers_mut() = credentials.added_to(&strip_request(HeaderMap::new()).0)?;
                (VERSION_PATH, Bytes::new())
            }
        };
        let path = under_prefix(&endpoint.prefix, &PathAndQuery::from_static(path))?;
        let answered = async {
            let (head, body) = send(head, path, body).await?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(SendError::Broken)?;
            match self {
                Self::ConstrainedImpersonation => validate_impersonation(head.status, &head.headers),
                _ => validate_front_proxy(
                    head.status,
                    &serde_json::from_slice(&body.to_bytes()).unwrap_or_default(),
                ),
            }
        };
        timeout(TIMEOUT, answered).await.unwrap_or(Err(SendError::Timeout(TIMEOUT)))
    }
}

/// Interprets the response to a constrained request for [`VERSION_PATH`].
pub(in crate::apiserver::upstream) fn validate_impersonation(
    status: StatusCode,
    headers: &HeaderMap,
) -> Result<(), SendError> {
    match status {
        _ if status.is_success() || has_passed_flow_control(headers) => Ok(()),
        StatusCode::FORBIDDEN => Err(SendError::NotConstrained),
        StatusCode::UNAUTHORIZED => Err(SendError::Unauthorized),
        _ => Err(SendError::Connect(format!("the apiserver answers {status}").into())),
    }
}

fn front_proxy_identity() -> Identity {
    let claims = Claims::new(FRONT_PROXY_NAME, [FRONT_PROXY_NAME])
        .and_then(|claims| claims.with_extra(ExtraKey::USERNAME, FRONT_PROXY_NAME));
    claims.and_then(|claims| Identity::admit(Arc::new(claims), &[])).expect("the name is well-formed")
}

fn validate_front_proxy(status: StatusCode, review: &Value) -> Result<(), SendError> {
    let user = &review["status"]["userInfo"];
    let has_probe =
        |values: &Value| values.as_array().is_some_and(|values| values.contains(&FRONT_PROXY_NAME.into()));
    let problem = match status {
        StatusCode::UNAUTHORIZED => {
            "the apiserver refuses it: it must be in date, from --requestheader-client-ca-file, and have a common \
             name in --requestheader-allowed-names; and --requestheader-username-headers must hold X-Remote-User".into()
        }
        StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => format!(
            "the apiserver answers {status} when asked who the caller is: it ignores the certificate, is older than \
             1.28, or does not let every user create selfsubjectreviews"
        ),
        // An error of the apiserver itself says nothing about the certificate.
        _ if !status.is_success() => return Err(SendError::Connect(format!("the apiserver answers {status}").into())),
        _ if user["username"] != FRONT_PROXY_NAME => format!(
            "the apiserver takes it as the user {}, and not as a front proxy's: issue it from --requestheader-client-ca-file",
            user["username"]
        ),
        _ if !has_probe(&user["groups"]) => "the apiserver's --requestheader-group-headers lacks X-Remote-Group".into(),
        _ if !has_probe(&user["extra"]["username"]) => {
            "the apiserver's --requestheader-extra-headers-prefix lacks X-Remote-Extra-".into()
        }
        _ => return Ok(()),
    };
    Err(SendError::NotFrontProxy(problem))
}
