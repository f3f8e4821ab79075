//! The watched caches that authentication reads: tokens, the user directory and locks.

mod directory;
mod locks;
mod lookup;
mod read_mostly;
mod table;
mod tokens;
mod usage;
mod watched;

pub use self::{directory::DirectoryCache, locks::LockCache, tokens::TokenCache};
