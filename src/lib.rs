//! A TLS reverse proxy that serves Rancher's Authorized Cluster Endpoint.
//!
//! The product is the `ace-proxy` command; this library exists to be that command.
//! `docs/architecture.md` maps the modules.

#![forbid(unsafe_code)]

mod app;
mod authn;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
mod cli;
mod client_config;
mod clock;
mod config;
mod doctor;
mod fetch;
mod files;
mod health;
mod identity;
mod metrics;
mod names;
mod proxy;
mod rancher;
mod server;
mod signals;
mod status;
mod store;
mod sync;
mod terminal;
#[cfg(test)]
mod testing;
mod text;
mod throttle;
mod tls;
mod tokens;
mod upstream;
mod yaml;

pub use cli::main;
