//! The proxy's own credential: where it comes from, and keeping it fresh.

mod azure;
mod cluster;
mod supplier;

pub use self::{
    azure::Azure,
    cluster::{Cluster, ClusterError, ClusterSource},
    supplier::{NoToken, TokenSupplier},
};
