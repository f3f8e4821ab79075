//! The watched index of tokens, their hashes and their users.

mod bookkeeping;
#[cfg(feature = "bench")]
mod detached;
mod lookup;
mod store;
mod table;

pub use self::store::{Entry, TokenCache};
