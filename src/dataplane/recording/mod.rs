//! Recording an exec or an attach as asciicast 2 files.

mod archive;
mod binary_filter;
mod cast;
mod dir;
mod disk;
mod files;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod gaps;
mod name;
mod recorder;
mod session;
#[cfg(test)]
mod tests;

pub use self::{
    archive::{Archive, ArchiveError, Recorded},
    recorder::Recorder,
};
pub(in crate::dataplane) use self::{recorder::Prepared, session::Recording};
