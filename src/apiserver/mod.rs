//! Reaching an apiserver: kubeconfigs, the pooled connections and the credential, and the API client that
//! lists and watches over those connections.

pub mod client;
pub mod kubeconfig;
pub mod upstream;
