//! Answers "why do I get 401?", changing nothing.

pub mod authentication;
mod finding;
pub mod management;

pub use self::finding::{Finding, Outcome};
