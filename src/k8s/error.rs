//! Why a request to an apiserver failed.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use serde_json::Value;

use super::proof::Contradiction;
use crate::{
    upstream::UpstreamError,
    util::text::{chain, clipped, printable},
};

const MAX_MESSAGE_BYTES: usize = 500;

/// A failed request. It is one printable line, and never quotes an object.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    #[error("{message} (HTTP {})", code.as_u16())]
    Status {
        code: StatusCode,
        message: String,
        /// The object that it is about, if it names one.
        name: Option<String>,
    },
    /// Rancher answers a token that it does not know with 403, as it does an anonymous caller.
    #[error(
        "Rancher refuses the API key or token, which has expired, was deleted, or may not use this cluster: \
         {message} (HTTP {})", code.as_u16()
    )]
    RefusedByRancher { code: StatusCode, message: String },
    /// An answer from Rancher or a load balancer. Its code says nothing about RBAC, or about what exists.
    #[error("the server in front of the apiserver answered: {message} (HTTP {})", code.as_u16())]
    Gateway { code: StatusCode, message: String },
    #[error(
        "they take more than the {} MiB that one cluster may use for them; delete those that Rancher does not have", .0 >> 20
    )]
    TooLarge(usize),
    #[error("the kubeconfig's credential does not work: {0}")]
    Credential(Arc<str>),
    #[error("the apiserver went silent: it did not answer within {0:?}")]
    Silent(Duration),
    #[error("the answer is cut short, or not the JSON that Kubernetes sends")]
    Garbled,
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

    /// Whether something other than the apiserver answered, or nothing did.
    pub fn is_unreachable(&self) -> bool {
        matches!(
            self,
            Self::RefusedByRancher { .. } | Self::Gateway { .. } | Self::Silent(_) | Self::Failed(_)
        )
    }

    /// Reads a `Status`, or whatever came in its place.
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
            // From these words on, the apiserver may quote the object.
            Some(message) => message.split_inclusive("Invalid value").next().unwrap_or_default(),
            // The apiserver's own answers in plain text are a 404 for an unknown path, and a 429.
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

/// The reason in an error of Rancher's own, which has one form in its tunnel and another in the rest of its API.
fn ranchers_message(json: &Value) -> Option<&str> {
    json["Message"].as_str().or(json["message"].as_str().filter(|_| json["type"] == "error"))
}

/// The first line of a body in plain text. For any other body, it is the name of the status code.
fn plain_message(code: StatusCode, body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let line = text.trim().lines().next().filter(|line| !line.starts_with(['<', '{', '[']));
    one_line(line.or(code.canonical_reason()).unwrap_or_default())
}

fn one_line(message: &str) -> String {
    printable(clipped(message.trim(), MAX_MESSAGE_BYTES))
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Service(cause) = error else { return Self::failed(error) };
        match cause.downcast_ref() {
            Some(UpstreamError::Credential(why)) => Self::Credential(why.clone()),
            _ => Self::Failed(printable(&chain(&*cause))),
        }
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
        #![proptest_config(crate::util::testing::seeded())]

        #[test]
        fn any_body_gives_one_printable_line(code in 400..600u16, text in "(?s).{0,900}") {
            for body in [text.clone(), serde_json::json!({"Message": text}).to_string()] {
                prop_assert!(!parse(code, &body).to_string().contains(char::is_control));
            }
        }
    }
}
