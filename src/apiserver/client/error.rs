//! The errors of the proxy's own requests to an apiserver.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use serde_json::Value;
use tower::BoxError;

use super::tracker::Contradiction;
use crate::{
    apiserver::upstream::UpstreamError,
    common::util::text::{chain, clipped, printable},
};

const MAX_MESSAGE_BYTES: usize = 500;

/// A failed request. The message is one printable line, and never quotes an object.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    #[error("{message} (HTTP {})", code.as_u16())]
    Status {
        code: StatusCode,
        message: String,
        /// The name of the object that the `Status` refers to, if any.
        name: Option<String>,
    },
    /// Rancher refused the token. Rancher answers an unknown token with 403, as it does an anonymous request.
    #[error(
        "Rancher refuses the API key or token, which has expired, was deleted, or may not use this cluster: \
         {message} (HTTP {})", code.as_u16()
    )]
    RefusedByRancher { code: StatusCode, message: String },
    /// A response from Rancher or a load balancer. Its status code says nothing about RBAC or about which
    /// objects exist.
    #[error("the server in front of the apiserver answered: {message} (HTTP {})", code.as_u16())]
    Gateway { code: StatusCode, message: String },
    #[error(
        "the objects need more than the {} MiB that one cluster may use; delete those that Rancher does not have", .0 >> 20
    )]
    TooLarge(usize),
    #[error("the kubeconfig's credential does not work: {0}")]
    Credential(Arc<str>),
    #[error("the apiserver went silent: it did not answer within {0:?}")]
    Silent(Duration),
    #[error("the response is truncated, or is not the JSON that Kubernetes sends")]
    Malformed,
    #[error(transparent)]
    Contradicted(#[from] Contradiction),
    #[error("{0}")]
    Failed(String),
}

impl ApiError {
    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Status { code, .. } if *code == status)
    }

    pub fn failed(error: impl std::error::Error + 'static) -> Self {
        Self::Failed(printable(&chain(&error)))
    }

    /// Returns whether the request did not reach the apiserver: either another server answered, or none did.
    pub fn is_unreachable(&self) -> bool {
        matches!(
            self,
            Self::RefusedByRancher { .. } | Self::Gateway { .. } | Self::Silent(_) | Self::Failed(_)
        )
    }

    /// Parses an error response, which may or may not be a Kubernetes `Status`.
    pub(super) fn from_status(code: StatusCode, body: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let is_refusal = matches!(code, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if let Some(message) = ranchers_message(&json).map(one_line) {
            return if is_refusal {
                Self::RefusedByRancher { code, message }
            } else {
                Self::Gateway { code, message }
            };
        }
        let message = match json["message"].as_str() {
            // The message is cut here, because the apiserver may quote the object after these words.
            Some(message) => message.split_inclusive("Invalid value").next().unwrap_or_default(),
            // The only plain-text errors from the apiserver itself are a 404 for an unknown path and a 429.
            None if is_refusal || code.is_server_error() => {
                return Self::Gateway { code, message: plain_message(code, body) };
            }
            None => "the server refused, and gave no Status",
        };
        Self::Status {
            code,
            message: one_line(message),
            name: json["details"]["name"].as_str().map(String::from),
        }
    }
}

/// Returns the message of an error from Rancher, whose tunnel and other APIs use different formats.
fn ranchers_message(json: &Value) -> Option<&str> {
    json["Message"].as_str().or(json["message"].as_str().filter(|_| json["type"] == "error"))
}

/// Returns the first line of a plain-text body, or the status code's name for any other body.
fn plain_message(code: StatusCode, body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let line = text.trim().lines().next().filter(|line| !line.starts_with(['<', '{', '[']));
    one_line(line.or(code.canonical_reason()).unwrap_or_default())
}

fn one_line(message: &str) -> String {
    printable(clipped(message.trim(), MAX_MESSAGE_BYTES))
}

impl From<UpstreamError> for ApiError {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::Credential(why) => Self::Credential(why),
            error => Self::failed(error),
        }
    }
}

impl From<BoxError> for ApiError {
    fn from(error: BoxError) -> Self {
        Self::Failed(printable(&chain(&*error)))
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::failed(error)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(code: u16, body: &str) -> ApiError {
        ApiError::from_status(StatusCode::from_u16(code).unwrap(), body.as_bytes())
    }

    #[test]
    fn only_the_apiservers_own_answer_says_what_is_forbidden_or_missing() {
        assert!(
            parse(403, r#"{"kind":"Status","message":"secrets is forbidden"}"#).is(StatusCode::FORBIDDEN)
        );
        assert!(parse(404, "404 page not found\n").is(StatusCode::NOT_FOUND));
        for (code, body, expected) in [
            (403, r#"{"Code":{"Status":403},"Message":"who?\n"}"#, "this cluster: who? (HTTP 403)"),
            (
                401,
                r#"{"type":"error","message":"must authenticate"}"#,
                "this cluster: must authenticate (HTTP 401)",
            ),
            (404, r#"{"Message":"No cluster available"}"#, "answered: No cluster available (HTTP 404)"),
            (500, "cluster agent disconnected", "answered: cluster agent disconnected (HTTP 500)"),
            (403, "<html>\n<head>", "answered: Forbidden (HTTP 403)"),
            (502, "", "answered: Bad Gateway (HTTP 502)"),
        ] {
            let error = parse(code, body);
            assert!(error.is_unreachable() && error.to_string().ends_with(expected), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn any_body_gives_one_printable_line(code in 400..600u16, text in "(?s).{0,900}") {
            for body in [text.clone(), serde_json::json!({"Message": text}).to_string()] {
                prop_assert!(!parse(code, &body).to_string().contains(char::is_control));
            }
        }
    }
}
