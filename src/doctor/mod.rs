//! The `doctor` command's checks, which explain why a caller is refused. They change nothing, except that
//! `--probe` writes and deletes a token.
//!
//! Every problem is a [`Finding`] and never an error, so that one run reports everything that it can.

mod advertised;
pub mod authentication;
mod bypass;
mod checks;
mod client;
mod cluster;
mod finding;
mod fleet;
mod identity_mode;
mod locks;
mod login_name;
pub mod management;
mod permissions;
mod plaintext;
mod principal;
mod rancher_login;
mod records;
mod settings;
mod sign_in;
mod token;
mod user_access;

pub use self::{
    checks::{Case, diagnose},
    client::examine_context,
    finding::{CheckStatus, Finding},
    fleet::{ClusterReport, FleetCase, FleetReport, diagnose_fleet},
    sign_in::SignInSubject,
    token::PastedToken,
};
