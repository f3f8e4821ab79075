//! Authentication: turning a Rancher token, a JWT, a client certificate or a passed-through token into a
//! caller.

mod authenticator;
mod cache;
mod caller;
mod directory;
pub mod jwt;
mod passthrough;
mod rancher;
mod sign_in;
mod slow_hash;

pub use self::{
    authenticator::Authenticator,
    cache::TokenCache,
    caller::{Caller, Credential},
    directory::DirectoryCache,
    passthrough::{Passthrough, refused_by_apiserver},
    rancher::RancherTokens,
    sign_in::SignIn,
    slow_hash::SlowHashes,
};
