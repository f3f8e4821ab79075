//! Authentication: turning a Rancher token, a JWT, a client certificate or a passed-through token into a
//! caller.

mod authenticator;
mod cache;
mod caller;
pub mod jwt;
mod passthrough;
mod rancher;
mod sign_in;
mod slow_hash;

pub use self::{
    authenticator::Authenticator,
    cache::{DirectoryCache, LockCache, TokenCache},
    passthrough::Passthrough,
    rancher::RancherTokens,
    sign_in::SignIn,
    slow_hash::SlowHashes,
};
pub(in crate::dataplane) use self::{
    caller::{Caller, Credential},
    passthrough::refused_by_apiserver,
};
