//! Wiring: what runs, in what order it starts and stops, and how a change reaches it.

mod error;
mod reload;
mod serve;
mod settings;
mod signals;
mod webhook;

pub use self::{
    serve::serve,
    settings::{Inputs, check},
    signals::StopSignals,
    webhook::{WebhookOptions, webhook},
};
