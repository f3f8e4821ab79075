//! The sources of the proxy's own credential: a kubeconfig, Azure, or a supplier of tokens.

mod azure;
mod cluster;
mod supplier;

pub use self::{
    azure::Azure,
    cluster::{Cluster, ClusterError, ClusterSource},
    supplier::{NoToken, TokenSupplier},
};
