//! Wiring: what runs, in what order it starts and stops, and how a change reaches it.

mod reload;
mod serve;
mod settings;
mod signals;
mod webhook;

use std::io;

pub use self::{
    serve::serve,
    settings::{Inputs, check},
    signals::StopSignals,
    webhook::{WebhookOptions, webhook},
};
use crate::{
    config::ConfigError,
    server::{BindError, StartError},
    upstream::credential::ClusterError,
};

#[derive(Debug, thiserror::Error)]
pub enum AppError {
    #[error(transparent)]
    Settings(#[from] ConfigError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("cannot listen for signals")]
    Signals(#[source] io::Error),
}
