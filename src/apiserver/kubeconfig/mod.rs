//! Finding kubeconfigs, reading them as kubectl does, and writing them.

mod error;
mod exec;
pub mod file;
mod plugin_queue;
mod resolve;
mod restrictions;
mod schema;
pub mod write;

pub use self::{
    error::KubeconfigError,
    exec::{ExecError, Plugin},
    plugin_queue::PluginQueue,
    resolve::UserCredential,
    restrictions::Restrictions,
    schema::Kubeconfig,
};
