//! Recording an exec or an attach as an asciicast 2 file.

mod cast;
mod disk;
mod folder;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod gaps;
mod live;
mod recorder;
mod sieve;
#[cfg(test)]
mod tests;
mod track;

pub use self::{
    live::Recording,
    recorder::{Prepared, Recorder},
};
