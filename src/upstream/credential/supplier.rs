//! A bearer token that some other part of the program knows how to get.

use std::time::Duration;

use futures_util::future::BoxFuture;
use secrecy::SecretString;

pub trait TokenSupplier: Send + Sync + 'static {
    fn token(&self) -> BoxFuture<'_, Result<SecretString, NoToken>>;

    /// How often the token is read again while nothing refuses it.
    fn refresh_interval(&self) -> Duration;
}

/// Why there is no token.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct NoToken {
    pub cause: String,
    /// When to ask again. `None` leaves that to the usual backoff.
    pub retry_delay: Option<Duration>,
}

impl NoToken {
    pub fn because(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), retry_delay: None }
    }
}
