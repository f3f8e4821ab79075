//! `ace-proxy sync`. Rancher cannot run in a test: its objects are written as its source writes them.

mod agreement;
mod beside_rancher;
mod chart;
mod coexistence;
mod doctor;
mod downstream;
mod history;
mod kept;
mod leftovers;
mod migration;
mod mirror;
mod mirroring;
mod moves;
mod once;
mod outages;
mod rancher;
mod running;
mod switch;
mod upward;
mod users;
mod wrong_id;
