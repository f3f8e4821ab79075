//! Answers "why do I get 401?", changing nothing.
//!
//! Trouble is a [`Finding`], never an error: one run tells all that can be told.

pub mod authentication;
mod client;
mod cluster;
mod examine;
mod finding;
mod locks;
pub mod management;
mod naming;
mod records;
mod rights;
mod settings;
mod token;

pub use self::{
    examine::{Case, diagnose},
    finding::{Finding, Outcome},
    token::PastedToken,
};
