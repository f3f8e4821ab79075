//! The types that every other area uses: the config file, identities, refusals, metrics and general helpers.

pub mod config;
pub mod identity;
pub mod refusal;
pub mod telemetry;
pub mod util;
