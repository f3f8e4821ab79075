//! The Kubernetes API client for the requests that ace-proxy makes as itself.
//!
//! [`Client`] applies the deadline and the backoff, [`Api`] has the verbs of one collection, and [`follow()`]
//! keeps a cache of a collection current. Objects stay JSON until a decoder extracts what it needs, so a
//! malformed object affects no other object.

mod access_review;
mod api;
mod circuit_breaker;
mod crd;
mod error;
mod events;
mod follower;
mod freshness;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod impersonation;
mod list;
mod object;
mod resource;
mod rest;
mod sink;
#[cfg(test)]
pub mod testing;
mod tracker;
mod verify;

pub use self::{
    access_review::Reviewer,
    api::Api,
    circuit_breaker::CircuitBreaker,
    crd::{Definition, InstallError},
    error::ApiError,
    follower::follow,
    freshness::Freshness,
    impersonation::{ConstrainedGrant, ImpersonationSupport},
    list::{Decode, Records, SizeLimit, entry_size},
    object::{Object, field, secret_text},
    resource::{CLUSTER_ROLE_BINDINGS, CONFIG_MAPS, Resource, SECRETS, SERVICE_ACCOUNTS},
    rest::{Client, backoff},
    sink::{Presence, Sink, USUAL_WATCH},
};
