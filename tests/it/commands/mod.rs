//! The commands that run once: `token`, `kubeconfig` and `crds`, and the command line as a whole.

mod create;

mod kubeconfig;
mod kubectl;
mod list_and_revoke;
mod merge;
mod usage;
