//! What a security team does: locks, sessions and recordings.

mod cuts;
mod locks;
mod people;
mod pod;
mod recording;
mod sessions;
