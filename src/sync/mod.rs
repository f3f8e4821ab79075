//! Mirrors tokens, and the directory for sign-in, from Rancher's management cluster into downstream clusters.
//!
//! [`feed`] keeps a compact [`view`] of both sides and [`queue`]s what changed. For each [`key`], [`plan`] works out the
//! writes that are due, [`reconcile`] decides whether the view can be trusted for them, and [`writer`] makes them. A
//! [`mirror`] does so for ever and [`once`] one time; [`survey`] only compares. [`controller`] runs one cluster's mirror,
//! and [`fleet`] every cluster's.

mod claim;
mod clusters;
mod collection;
mod controller;
mod copy;
mod error;
mod evidence;
mod feed;
mod fleet;
mod key;
mod management;
mod mark;
mod metrics;
mod mirror;
mod once;
mod options;
mod plan;
mod principal;
mod queue;
mod quota;
mod reader;
mod reconcile;
mod record;
mod skip;
mod step;
mod survey;
mod view;
mod writer;
mod wrong_cluster;

pub use self::{
    clusters::Clusters,
    controller::Controller,
    error::SyncError,
    fleet::{
        ClusterSurvey, FleetController, FleetOptions, GivenAddress, Installation, InstallationName, Position,
        RouteOptions, pass_over_fleet, survey_fleet,
    },
    key::Key,
    management::{Management, Remit},
    once::{Event, Pass},
    options::MirrorOptions,
    principal::PrincipalInRancher,
    skip::{UNPROVEN, USER_DIFFERS, USER_DIFFERS_REMEDY},
    survey::Survey,
};
