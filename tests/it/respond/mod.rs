//! What a security team does: locks, sessions and recordings.

mod cuts;
mod investigation;
mod locks;
mod people;
pub mod pod;
mod recording;
mod sessions;
