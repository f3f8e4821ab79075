//! JWTs, judged by a Kubernetes `AuthenticationConfiguration`.
//!
//! The same file and token should get the same verdict here as from kube-apiserver, quirks included.
//! `docs/authentication.md` lists where they differ, and `tests/it/jwt` compares the two.
//!
//! Nothing in a token is believed, or told back to its holder, before its signature has verified.

mod cache;
mod cel;
mod discovery;
mod error;
mod file;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod issuers;
mod key;
mod keyring;
mod mapping;
mod naming;
mod payload;
mod rules;
mod token;
mod verified;

pub use self::{
    discovery::DiscoveryError,
    issuers::Issuers,
    verified::{Digest, Verified},
};
