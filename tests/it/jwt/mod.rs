//! Callers with JWTs.

mod differential;
mod file;
mod issuer;
mod keys;
mod provider;
mod recipes;
mod reload;
mod setup;
mod suite;
mod verdicts;
