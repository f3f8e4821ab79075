//! The watches that keep the views current and queue the keys that each change affects.

mod downstream;
mod inbox;
mod news;
mod rancher;
mod watcher;

pub use self::{downstream::DownstreamFeed, rancher::RancherFeed};
