//! Checking a user's kubeconfig step by step, as kubectl would use it, with no other access to the cluster.

mod certificate;
mod connection;
mod contexts;
mod login;
mod target;

pub use self::contexts::{ClientTrial, examine_context};
