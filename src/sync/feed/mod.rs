//! The watches that keep the views current and queue the keys that each change affects.

mod downstream;
mod rancher;
mod router;
mod watcher;

pub use self::{downstream::DownstreamFeed, rancher::RancherFeed};
