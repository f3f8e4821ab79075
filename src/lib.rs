//! A TLS reverse proxy that serves Rancher's Authorized Cluster Endpoint.
//!
//! The product is the `ace-proxy` command; this library exists to be that command.
//! `docs/design/architecture.md` maps the modules.

#![forbid(unsafe_code)]

mod apiserver;
mod app;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
mod cli;
mod common;
mod dataplane;
mod doctor;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod net;
mod resources;
mod sync;

pub use cli::main;
