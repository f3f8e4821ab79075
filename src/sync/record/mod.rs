//! Which record is kept of each collection.

mod copies;
mod kind;
mod originals;

pub use self::{
    kind::{ANYWHERE, Heading, Record},
    originals::{ClusterBinding, ExtToken, GlobalBinding, MaxAge, ProjectBinding, Selected},
};
