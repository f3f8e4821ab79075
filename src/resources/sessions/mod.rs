//! Sessions, which are open execs, attaches and port-forwards. Each replica publishes its sessions as custom
//! resources.
//!
//! Replicas never contact each other. A replica with open sessions renews one of them every few seconds, as a
//! heartbeat for all. When a replica's heartbeat stops, its sessions are no longer listed, and any other
//! replica deletes them.

mod open;
mod publisher;
mod session;
mod store;

pub use self::{
    open::{OpenSessions, SessionGuard},
    publisher::Publisher,
    session::{SESSIONS, Session},
    store::{SessionError, SessionListing, end, list},
};
