//! Why a request got no response.

use std::time::Duration;

use http::header::MaxSizeReached;
use tower::BoxError;

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("cannot connect")]
    Connect(#[source] BoxError),
    /// The apiserver is known not to have acted on the request.
    #[error("it turned the request away")]
    Unsent(#[source] BoxError),
    #[error("the connection broke before it answered")]
    Broken(#[source] BoxError),
    #[error("it did not answer within {0:?}")]
    Timeout(Duration),
    #[error("the request's path leads outside it")]
    Path,
    #[error("the request failed the last check of whom it speaks for, and was not sent")]
    LastCheck,
    #[error("the request's headers are too large to send")]
    TooLarge,
}

impl From<MaxSizeReached> for SendError {
    fn from(_: MaxSizeReached) -> Self {
        Self::TooLarge
    }
}
