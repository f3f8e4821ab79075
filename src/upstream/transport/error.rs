//! Why a request got no response.

use std::time::Duration;

use http::header::MaxSizeReached;
use tower::BoxError;

use crate::util::text::chain;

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
    #[error("{0}")]
    NotFrontProxy(String),
}

impl SendError {
    /// The same failure to connect, for another request that waited for that connection.
    pub(super) fn repeated(&self) -> Self {
        match self {
            Self::NotFrontProxy(why) => Self::NotFrontProxy(why.clone()),
            Self::Connect(cause) => Self::Connect(chain(&**cause).into()),
            other => Self::Connect(chain(other).into()),
        }
    }
}

impl From<MaxSizeReached> for SendError {
    fn from(_: MaxSizeReached) -> Self {
        Self::TooLarge
    }
}
