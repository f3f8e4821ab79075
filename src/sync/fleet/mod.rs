//! `sync --all`: one process for every cluster that Rancher has.
//!
//! Rancher is followed once. Each cluster is a [`member`] with a task of its own, which finds its [`route`], and then
//! either mirrors or [`withdraw`]s. A [`registration`] in the cluster records that this installation serves it.

mod address;
mod controller;
mod credential;
mod installation;
mod member;
mod once;
mod position;
mod registration;
mod route;
mod survey;
mod withdraw;

pub use self::{
    address::GivenAddress,
    controller::FleetController,
    installation::{FleetOptions, Installation, InstallationName},
    once::pass_over_fleet,
    position::Position,
    route::RouteOptions,
    survey::{ClusterSurvey, survey_fleet},
};
