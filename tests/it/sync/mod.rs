//! `ace-proxy sync`. Rancher cannot run in a test: its objects are written as its source writes them.

mod agreement;
mod beside_rancher;
mod chart;
mod coexistence;
mod doctor;
pub mod downstream;
mod history;
mod kept;
mod leftovers;
mod migration;
pub mod mirror;
mod mirroring;
mod moves;
mod once;
mod outages;
pub mod pod;
mod providers;
pub mod rancher;
mod roles;
pub mod running;
mod switch;
mod upward;
mod users;
mod wrong_id;
