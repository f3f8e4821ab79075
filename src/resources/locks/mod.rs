//! Locks, which are custom resources that block a user, a group or a token.
//!
//! No mirror writes or deletes locks, so they apply regardless of Rancher's state. A lock can only remove
//! access, so the permission to create one grants no access.

mod index;
mod known_names;
mod lock;
mod store;

pub use self::{
    index::{CredentialFacts, LockIndex},
    known_names::KnownNames,
    lock::{LOCKS, Lock, LockDefect, MAX_REASON_BYTES, Target, TargetKind},
    store::{Ensured, create, delete, ensure, lift, list},
};
