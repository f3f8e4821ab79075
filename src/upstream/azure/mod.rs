//! The proxy's own Azure identity.

use std::time::Duration;

use jiff::Timestamp;
use secrecy::SecretString;

use crate::config;

#[derive(Debug, thiserror::Error)]
#[error("upstream.azure is not built yet")]
pub struct AzureError;

impl AzureError {
    /// How long to wait after this error, which came after `failures` others in a row.
    pub fn retry_delay(&self, _failures: u32) -> Duration {
        Duration::from_secs(5)
    }
}

pub struct AzureToken {
    pub secret: SecretString,
    pub expires_at: Timestamp,
}

pub struct Azure;

impl Azure {
    /// Checks the settings. Contacts nothing.
    pub fn new(_config: &config::Azure) -> Result<Self, AzureError> {
        Err(AzureError)
    }

    /// One attempt, bounded in time and size.
    pub async fn fetch(&self) -> Result<AzureToken, AzureError> {
        Err(AzureError)
    }
}
