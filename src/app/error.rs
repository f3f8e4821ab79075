//! The errors that stop a long-running command.

use std::io;

use crate::{
    apiserver::upstream::credential::ClusterError,
    common::config::ConfigError,
    dataplane::server::{BindError, StartError},
    sync::SyncError,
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
    #[error(transparent)]
    Sync(#[from] SyncError),
}
