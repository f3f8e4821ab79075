//! The watched caches that authentication reads: tokens, the user directory and locks.

mod bookkeeping;
mod lookup;
mod store;
mod table;

pub use self::store::TokenCache;
