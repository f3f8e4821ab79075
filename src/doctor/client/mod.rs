//! A user's kubeconfig, tried step by step as kubectl would use it, with no other access.

mod certificate;
mod connection;
mod contexts;
mod login;
mod plan;
mod target;

pub use self::plan::ClientTrial;
