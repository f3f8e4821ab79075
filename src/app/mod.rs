//! Wiring: what runs, in what order it starts and stops, and how a change reaches it.

mod error;
mod reload;
mod serve;
mod services;
mod settings;
mod signals;
mod status;
mod sync;
mod webhook;

pub use self::{
    serve::serve,
    settings::{Inputs, Settings, check},
    sync::{SyncOptions, sync, sync_once},
    webhook::{WebhookOptions, webhook},
};
