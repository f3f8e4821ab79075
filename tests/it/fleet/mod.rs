//! `sync --all`, on real apiservers behind a stand-in for Rancher's tunnel.

mod doctor;
mod kubeconfig;
mod probe;
mod quota;
mod routes;
mod serving;
mod tunnel;
mod withdrawing;
