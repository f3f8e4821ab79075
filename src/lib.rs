//! A TLS reverse proxy that serves Rancher's Authorized Cluster Endpoint.
//!
//! The product is the `ace-proxy` command; this library exists to be that command.
//! `docs/architecture.md` maps the modules.

#![forbid(unsafe_code)]

mod app;
mod audit;
mod authn;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
mod budget;
mod cli;
mod config;
mod doctor;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod identity;
mod k8s;
mod kubeconfig;
mod locks;
mod net;
mod proxy;
mod rancher;
mod recording;
mod refusal;
mod remote_command;
mod request;
mod server;
mod sessions;
mod sync;
mod telemetry;
mod tls;
mod tokens;
mod upstream;
mod util;

pub use cli::main;
