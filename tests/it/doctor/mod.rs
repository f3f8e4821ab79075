//! `ace-proxy doctor`, given each fault for real.

mod client;
mod cluster;
mod through_proxy;
mod token;
