//! Mirroring tokens and the user directory from Rancher's management cluster into downstream clusters.
//!
//! The parts, in the order in which a change passes through them:
//!
//! 1. [`feed`] watches both clusters, keeps a compact [`view`] of each, and adds the affected keys to the
//!    [`queue`].
//! 2. [`plan`] computes the writes that one key needs.
//! 3. [`reconcile`] decides whether the view can be trusted for those writes, and [`writer`] performs them.
//!
//! A [`mirror`] does this continuously for one cluster, [`once`] does it one time, and [`survey`] only
//! compares. [`controller`] runs the mirror of a single cluster, and [`fleet`] runs the mirrors of all
//! clusters, and a [`probe`] of each cluster's endpoint.

mod cluster_guard;
mod cluster_match;
mod cluster_state;
mod clusters;
mod collection;
mod controller;
mod copy;
mod error;
mod feed;
mod fleet;
mod heartbeat;
mod key;
mod management;
mod metrics;
mod mirror;
mod once;
mod options;
mod plan;
mod probe;
mod queue;
mod quota;
mod reader;
mod reconcile;
mod record;
mod registration;
mod skip;
mod step;
mod survey;
mod view;
mod writer;
mod wrong_cluster;

pub use self::{
    cluster_state::{ClusterState, ListedCluster, list_clusters},
    clusters::Clusters,
    controller::Controller,
    error::SyncError,
    fleet::{
        ClusterSurvey, FleetController, FleetOptions, GivenAddress, Installation, RouteOptions,
        pass_over_fleet, survey_fleet,
    },
    key::Key,
    management::{ClusterScope, Management},
    once::{Event, Pass},
    options::MirrorOptions,
    probe::{AdvertisedEndpoint, ProbeFailure, ProbeStep, log_in_once},
    registration::InstallationName,
    skip::{UNPROVEN, USER_DIFFERS, USER_DIFFERS_REMEDY},
    survey::{PrincipalInRancher, Survey},
};
