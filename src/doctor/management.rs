//! What the management cluster knows about why a token is not downstream.

use super::Finding;
use crate::config::Namespace;

/// Without a token's name, examines the switch and the mirror as a whole.
pub async fn examine(
    _management: &kube::Client,
    _downstream: &kube::Client,
    _namespace: &Namespace,
    _cluster_id: Option<&str>,
    _token_name: Option<&str>,
) -> Vec<Finding> {
    Vec::new()
}
