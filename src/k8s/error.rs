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

    /// Reads a `Status`, or whatever came in its place.
    pub(super) fn from_status(code: StatusCode, json: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(json).unwrap_or_default();
        let message = status["message"].as_str().unwrap_or("the server refused, and gave no Status");
        // From these words on, the apiserver may quote the object.
        let message = message.split_inclusive("Invalid value").next().unwrap_or_default();
        Self::Status {
            code,
            message: printable(clipped(message.trim(), MAX_MESSAGE_BYTES)),
            name: status["details"]["name"].as_str().map(String::from),
        }
    }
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
