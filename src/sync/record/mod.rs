//! The type of record that is cached for each collection.

mod downstream;
mod kind;
mod rancher;

pub use self::{
    kind::{ANYWHERE, IndexKey, Record},
    rancher::{ClusterBinding, ExtToken, GlobalBinding, MaxAge, ProjectBinding, Selected},
};
