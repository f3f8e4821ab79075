//! `sync --all`, in which one process serves every cluster that Rancher has.
//!
//! Rancher is watched once. Each cluster is a [`member`] with its own task, which finds a [`route`] to the
//! cluster and then either mirrors or runs the [`cleanup`].

mod address;
mod cleanup;
mod controller;
mod credential;
mod installation;
mod member;
mod once;
mod route;
#[cfg(test)]
mod tests;

pub use self::{
    address::GivenAddress,
    controller::FleetController,
    installation::{FleetOptions, Installation},
    once::{ClusterSurvey, pass_over_fleet, survey_fleet},
    route::RouteOptions,
};
