//! ACE's objects in a downstream cluster.

pub mod crds;
mod records;

pub use self::records::{Debounce, Record, SecretHash, Token, User, field, parse_time};
