//! The proxy's own credential: where it comes from, and keeping it fresh.

mod azure;
mod cluster;

pub use self::{
    azure::Azure,
    cluster::{Cluster, ClusterError, ClusterSource},
};
