//! Keeps the views current, and queues whatever each change bears on.

mod downstream;
mod inbox;
mod news;
mod rancher;
mod watcher;

pub use self::{downstream::DownstreamFeed, rancher::RancherFeed};
