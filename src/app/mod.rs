//! The long-running commands: how their parts are connected, started, reloaded and stopped.

mod error;
mod front_proxy_monitor;
mod impersonation_monitor;
mod permissions;
mod reload;
mod serve;
mod services;
mod settings;
mod signals;
mod status;
mod sync;
mod webhook;

pub use self::{
    permissions::{Feature, missing_permissions, permissions},
    serve::serve,
    settings::{Inputs, Settings, check},
    sync::{SyncOptions, sync, sync_fleet, sync_once},
    webhook::{WebhookOptions, webhook},
};
