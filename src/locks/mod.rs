//! Locks: objects of our own that shut out a user, a group or a token.
//!
//! No mirror writes or deletes them, so they hold whatever Rancher says. They can only take access away, so the right to
//! make one is no way in.

mod cache;
mod index;
mod known_names;
mod lock;
mod store;
mod table;

pub use self::{
    cache::LockCache,
    index::LockIndex,
    known_names::KnownNames,
    lock::{LOCKS, Lock, LockDefect, MAX_REASON_BYTES, Target, TargetKind},
    store::{create, delete, list},
};
