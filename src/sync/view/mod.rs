//! The cached views of both clusters.

mod both;
mod downstream;
mod memberships;
mod rancher;
mod table;

pub use self::{
    both::{Sides, View},
    downstream::Downstream,
    memberships::Memberships,
    rancher::RancherView,
    table::Table,
};
