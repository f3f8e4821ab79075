//! Answers "why do I get 401?", changing nothing.
//!
//! Trouble is a [`Finding`], never an error: one run tells all that can be told.

mod advertised;
pub mod authentication;
mod client;
mod cluster;
mod examine;
mod finding;
mod fleet;
mod locks;
pub mod management;
mod naming;
mod plaintext;
mod principal;
mod rancher_login;
mod records;
mod rights;
mod settings;
mod sign_in;
mod token;

pub use self::{
    examine::{Case, diagnose},
    finding::{Finding, Outcome},
    fleet::{ClusterReport, diagnose_fleet},
    sign_in::Applicant,
    token::PastedToken,
};
