//! Recording an exec or an attach as an asciicast 2 file.

mod cast;
mod folder;
mod gaps;
mod live;
mod recorder;
mod sieve;
mod track;

pub use self::{
    live::Recording,
    recorder::{Prepared, Recorder},
};
