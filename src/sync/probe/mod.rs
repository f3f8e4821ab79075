//! Logging in to a cluster through the address and the CA that its users are given.
//!
//! A login that succeeds has shown every step: the [`token`] was written, the [`endpoint`] was resolved and
//! reached, its certificate is trusted, the proxy has the token in its cache, and the apiserver accepted the
//! impersonation. No other cluster knows the token's secret, so the endpoint is the right cluster's.

mod endpoint;
mod failure;
mod prober;
mod token;

pub use self::{
    endpoint::AdvertisedEndpoint,
    failure::{ProbeFailure, ProbeStep},
    prober::{ProbeSettings, Prober, log_in_once},
    token::remove_probe_tokens,
};
