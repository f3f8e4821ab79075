//! The long-running commands: how their parts are connected, started, reloaded and stopped.

mod error;
mod front_monitor;
mod open_files;
mod reload;
mod rights;
mod rights_monitor;
mod serve;
mod services;
mod settings;
mod signals;
mod status;
mod sync;
mod webhook;

pub use self::{
    rights::{Loss, missing_rights, rights},
    serve::serve,
    settings::{Inputs, Settings, check},
    sync::{SyncOptions, sync, sync_fleet, sync_once},
    webhook::{WebhookOptions, webhook},
};
