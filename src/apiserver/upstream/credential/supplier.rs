//! A bearer token that some other part of the program knows how to get.

use std::time::Duration;

use futures_util::future::BoxFuture;
use secrecy::SecretString;

pub trait TokenSupplier: Send + Sync + 'static {
    fn token(&self) -> BoxFuture<'_, Result<SecretString, NoToken>>;

    /// Returns how often to read the token again while the token is accepted.
    fn refresh_interval(&self) -> Duration;
}

/// The reason why a supplier has no token.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct NoToken {
    pub cause: String,
    /// How long to wait before asking again, or `None` to use the default backoff.
    pub retry_delay: Option<Duration>,
}

impl NoToken {
    pub fn because(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), retry_delay: None }
    }
}
