//! Verifying that the apiserver accepts a connection's certificate as a front proxy's, before the connection
//! carries a caller's request.
//!
//! An apiserver that treats the certificate as an ordinary client certificate ignores `X-Remote-*`, and would
//! run every request as the certificate's own user. One address can have several apiservers, and a restart
//! can change their flags, so each connection is probed.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, uri::PathAndQuery};
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, json};
use tokio::time::timeout;
use tower::BoxError;

use super::{error::SendError, host::under_prefix};
use crate::{
    common::identity::{Claims, ExtraKey, Identity, IdentityHeaders},
    net::outbound::Endpoint,
};

pub const WHOAMI_PATH: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
/// The user, group and extra value that the probe sends. No role is bound to this name.
const PROBE_NAME: &str = "ace-proxy:front-proxy-check";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 16 << 10;

pub fn self_subject_review_body() -> Value {
    json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
}

/// The probe that a new connection must pass.
#[derive(Clone, Copy, Default)]
pub enum FrontProxyProbe {
    #[default]
    None,
    FrontProxy,
}

impl FrontProxyProbe {
    /// Probes a connection. `send` sends a request with the given head, path and body on that connection.
    pub(super) async fn verify<B: Body<Error: Into<BoxError>>>(
        self,
        endpoint: &Endpoint,
        send: impl AsyncFnOnce(Request<()>, PathAndQuery, Bytes) -> Result<Response<B>, SendError>,
    ) -> Result<(), SendError> {
        let Self::FrontProxy = self else { return Ok(()) };
        let mut head = Request::new(());
        *head.method_mut() = Method::POST;
        head.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        probe_identity().write_headers(IdentityHeaders::FrontProxy, head.headers_mut())?;
        let path = under_prefix(&endpoint.prefix, &PathAndQuery::from_static(WHOAMI_PATH))?;
        let answered = async {
            let (head, body) =
                send(head, path, self_subject_review_body().to_string().into()).await?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(SendError::Broken)?;
            validate(head.status, &serde_json::from_slice(&body.to_bytes()).unwrap_or_default())
        };
        timeout(TIMEOUT, answered).await.unwrap_or(Err(SendError::Timeout(TIMEOUT)))
    }
}

fn probe_identity() -> Identity {
    let claims = Claims::new(PROBE_NAME, [PROBE_NAME])
        .and_then(|claims| claims.with_extra(ExtraKey::USERNAME, PROBE_NAME));
    claims.and_then(|claims| Identity::admit(Arc::new(claims), &[])).expect("the name is well-formed")
}

fn validate(status: StatusCode, review: &Value) -> Result<(), SendError> {
    let user = &review["status"]["userInfo"];
    let has_probe =
        |values: &Value| values.as_array().is_some_and(|values| values.contains(&PROBE_NAME.into()));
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
        _ if user["username"] != PROBE_NAME => format!(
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
