//! Verifying JWTs according to a Kubernetes `AuthenticationConfiguration`.
//!
//! The same file and token should give the same result here as in kube-apiserver, including its quirks.
//! `docs/reference/authentication.md` lists the differences, and `tests/it/jwt` compares the two.
//!
//! Nothing in a token is trusted, or repeated to the caller, before the token's signature has been verified.

mod cache;
mod cel;
mod discovery;
mod error;
mod file;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod issuers;
mod key;
mod key_set;
mod mapping;
mod payload;
mod rules;
mod token;

pub use self::{
    cache::{Digest, Verified},
    discovery::DiscoveryError,
    issuers::Issuers,
};
