//! From a credential to an `Identity`.

mod authenticator;
mod cache;
mod caller;
pub mod jwt;
mod rancher;
mod slow_hash;

pub use self::{
    authenticator::Authenticator,
    cache::TokenCache,
    caller::{Caller, Credential},
    rancher::RancherTokens,
    slow_hash::SlowHashes,
};
