//! The errors of sending a request to the apiserver.

use std::time::Duration;

use http::header::MaxSizeReached;
use tower::BoxError;

use crate::common::util::text::chain;

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("cannot connect")]
    Connect(#[source] BoxError),
    /// The apiserver is known not to have processed the request.
    #[error("the server rejected the request without processing it")]
    Unsent(#[source] BoxError),
    #[error("the connection broke before the response arrived")]
    Broken(#[source] BoxError),
    #[error("the server did not answer within {0:?}")]
    Timeout(Duration),
    #[error("the request's path leads outside the server's path prefix")]
    Path,
    #[error("the request has unexpected identity headers, and was not sent")]
    LastCheck,
    #[error("the request's headers are too large to send")]
    TooLarge,
    #[error("{0}")]
    NotFrontProxy(String),
    /// The probe of a new connection showed that its apiserver does not allow constrained impersonation.
    #[error("the apiserver refuses constrained impersonation")]
    NotConstrained,
    /// The probe of a new connection received a 401.
    #[error("the apiserver refuses the proxy's credential")]
    Unauthorized,
}

impl SendError {
    /// Copies a connection error for another request that waited for the same connection.
    pub(super) fn repeated(&self) -> Self {
        match self {
            Self::NotFrontProxy(why) => Self::NotFrontProxy(why.clone()),
            Self::NotConstrained => Self::NotConstrained,
            Self::Unauthorized => Self::Unauthorized,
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
