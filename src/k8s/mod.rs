//! The one client for the requests that ace-proxy makes on its own account.
//!
//! [`Client`] has the deadline and the backoff, [`Api`] the verbs of one collection, and [`follow()`]
//! keeps a copy of one current. Objects stay JSON until a decoder takes what it needs, so that an odd
//! one hurts only itself.

mod api;
mod circuit_breaker;
mod client;
mod definition;
mod error;
mod events;
mod follow;
mod freshness;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod list;
mod object;
mod page;
mod proof;
mod resource;
mod reviewer;
mod rounds;
mod sink;
mod verify;

pub use self::{
    api::Api,
    circuit_breaker::CircuitBreaker,
    client::{Client, backoff},
    definition::{Definition, InstallError},
    error::ApiError,
    follow::follow,
    freshness::{Freshness, verification_interval},
    list::{Decode, Records, SizeLimit, entry_size},
    object::{Object, field, secret_text},
    resource::{CLUSTER_ROLE_BINDINGS, CONFIG_MAPS, Resource, SECRETS, SERVICE_ACCOUNTS},
    reviewer::Reviewer,
    sink::{Presence, Sink, USUAL_WATCH},
};
