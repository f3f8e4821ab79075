//! Mirrors one cluster's tokens from Rancher's management cluster into that cluster.
//!
//! [`feed`] keeps a compact [`view`] of both clusters and queues what changed. For each token, user
//! and the debounce setting, [`plan`] works out the writes that are due, and [`reconcile`] decides
//! whether the view can be trusted for them. [`controller`] does so for ever, [`once`] one time.

mod clusters;
mod collection;
mod controller;
mod copy;
mod feed;
mod metrics;
mod once;
mod plan;
mod queue;
mod reconcile;
mod skip;
mod source;
mod step;
mod survey;
mod view;

pub use self::{
    clusters::{ClusterId, Clusters, SyncError, scopes},
    controller::Controller,
    copy::{CLUSTER_LABEL, SYNC},
    once::{Event, Pass},
    skip::{USER_DIFFERS, USER_DIFFERS_REMEDY},
    source::Scope,
    survey::Survey,
};
