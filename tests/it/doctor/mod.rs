//! `ace-proxy doctor`, given each fault for real.

pub mod client;
mod cluster;
mod memory;
mod settings;
mod through_proxy;
mod token;
