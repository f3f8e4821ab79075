//! Open watches, logs, tunnels and long replies, which end when their caller loses access.

mod lease;
mod registry;
pub mod tunnel;

pub use self::{
    lease::Lease,
    registry::{Streams, enforce},
};
