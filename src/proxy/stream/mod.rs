//! Open watches, logs, tunnels and large responses, which are ended when their caller loses access.

mod lease;
mod open;
mod registry;
mod reply;
mod session;
mod splice;
mod tunnel;

pub(super) use self::session::check_node_proxy;
pub use self::{
    lease::Lease,
    registry::Streams,
    reply::{Reply, data_of},
    session::{Asked, Tap},
    tunnel::Tunnel,
};
