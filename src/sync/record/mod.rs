//! The type of record that is cached for each collection.

mod copies;
mod kind;
mod originals;

pub use self::{
    kind::{ANYWHERE, Heading, Record},
    originals::{ClusterBinding, ExtToken, GlobalBinding, MaxAge, ProjectBinding, Selected},
};
