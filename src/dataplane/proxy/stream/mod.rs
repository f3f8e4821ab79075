//! Open watches, logs, tunnels and large responses, which are ended when their caller loses access.

mod open;
mod registry;
mod reply;
mod session;
mod tunnel;

pub(super) use self::session::check_node_proxy;
pub use self::{
    registry::{Lease, Streams},
    reply::{Reply, data_of},
    session::{PendingSession, SessionObserver},
    tunnel::Tunnel,
};
