//! Recording an exec or an attach as asciicast 2 files.

mod archive;
mod cast;
mod disk;
mod files;
mod folder;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod gaps;
mod live;
mod name;
mod recorder;
mod sieve;
mod survey;
#[cfg(test)]
mod tests;
mod track;

pub use self::{
    archive::{Archive, ArchiveError, Recorded},
    live::Recording,
    recorder::{Prepared, Recorder},
};
