//! Mirrors one cluster's tokens from Rancher's management cluster into that cluster.
//!
//! [`feed`] keeps a compact [`view`] of both clusters and [`queue`]s what changed. For each token, user
//! and the debounce setting, [`plan`] works out the writes that are due, [`reconcile`] decides whether
//! the view can be trusted for them, and [`writer`] makes them. [`controller`] does so for ever and
//! [`once`] one time; [`survey`] only compares.

mod claim;
mod clusters;
mod collection;
mod controller;
mod copy;
mod error;
mod evidence;
mod feed;
mod key;
mod metrics;
mod once;
mod plan;
mod queue;
mod reconcile;
mod record;
mod skip;
mod step;
mod survey;
mod view;
mod writer;
mod wrong_cluster;

pub use self::{
    clusters::{Clusters, scopes},
    controller::Controller,
    error::SyncError,
    key::Key,
    once::{Event, Pass},
    skip::{UNPROVEN, USER_DIFFERS, USER_DIFFERS_REMEDY},
    survey::Survey,
};
