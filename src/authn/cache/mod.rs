//! The watched index of tokens, their hashes and their users.

mod bookkeeping;
mod lookup;
mod store;
mod table;

pub use self::store::TokenCache;
