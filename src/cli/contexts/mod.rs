//! `--all-contexts`, which runs one command in every cluster of a kubeconfig.

mod fleet;
mod report;
mod user;

pub use self::{
    fleet::{Contexts, ContextsArgs, ContextsOutput},
    report::{Done, Listed},
};
