//! The built binary against a real kube-apiserver and etcd, with real kubectl. Run by `scripts/test`.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod azure;
mod commands;
mod crowd;
mod doctor;
mod everyday;
mod fleet;
mod freshness;
mod jwt;
mod layers;
mod respond;
mod serve;
mod sign_in;
mod support;
mod sync;
mod webhook;
