//! The Kubernetes API client for the requests that ace-proxy makes as itself.
//!
//! [`Client`] applies the deadline and the backoff, [`Api`] has the verbs of one collection, and [`follow()`]
//! keeps a cache of a collection current. Objects stay JSON until a decoder extracts what it needs, so a
//! malformed object affects no other object.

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
    freshness::Freshness,
    list::{Decode, Records, SizeLimit, entry_size},
    object::{Object, field, secret_text},
    resource::{CLUSTER_ROLE_BINDINGS, CONFIG_MAPS, Resource, SECRETS, SERVICE_ACCOUNTS},
    reviewer::Reviewer,
    sink::{Presence, Sink, USUAL_WATCH},
};
