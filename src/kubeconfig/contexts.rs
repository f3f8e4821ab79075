//! Which contexts of a kubeconfig from Rancher are ACE's.

/// Whether a kubeconfig's `server` is Rancher's own proxy, which ACE exists to do without.
pub fn goes_through_rancher(server: &str) -> bool {
    server.contains("/k8s/clusters/")
}
