//! Open execs, attaches and port-forwards, which each replica publishes as objects of our own.
//!
//! Replicas never talk to each other. One that has sessions renews one of them every few seconds, which vouches for all.
//! Those of a replica that has fallen silent are no longer listed, and any other replica deletes them.

mod open;
mod publisher;
mod session;
mod store;
mod table;

pub use self::{
    open::{Listed, OpenSessions},
    publisher::Publisher,
    session::{SESSIONS, Session},
    store::{SessionListing, end, list},
};
