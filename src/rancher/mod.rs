//! What Rancher keeps in a downstream cluster: its resources, their records, and token hashes.

pub mod ace;
mod bearer;
mod hash;
mod labels;

pub use self::{
    bearer::{Bearer, object_name},
    hash::Hash,
    labels::{MANAGED_BY, TOKEN_CREATE},
};
