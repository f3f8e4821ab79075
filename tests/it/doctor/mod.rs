//! `ace-proxy doctor`, given each fault for real.

mod client;
mod cluster;
mod stand_in;
mod through_proxy;
mod token;
