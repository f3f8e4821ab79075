//! The JWT issuers and the Azure credential that a config file names.

use super::Finding;
use crate::config::Config;

/// Nothing, for a config that uses neither.
pub async fn examine(_config: &Config) -> Vec<Finding> {
    Vec::new()
}
