//! Callers with JWTs.

mod differential;
mod file;
pub mod issuer;
mod keys;
mod provider;
mod recipes;
mod reload;
pub mod setup;
mod suite;
mod verdicts;
