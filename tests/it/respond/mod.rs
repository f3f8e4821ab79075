//! What a security team does: locks, sessions and recordings.

mod contexts;
mod cuts;
mod investigation;
mod issued_before;
mod locks;
mod people;
pub mod pod;
mod recording;
mod sessions;
