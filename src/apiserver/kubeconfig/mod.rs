//! Finding kubeconfigs, reading them as kubectl does, and writing them.

mod error;
mod exec;
pub mod file;
mod resolve;
mod restrictions;
mod schema;
pub mod write;

pub use self::{
    error::KubeconfigError,
    exec::{ExecError, Plugin},
    resolve::UserCredential,
    restrictions::Restrictions,
    schema::Kubeconfig,
};
