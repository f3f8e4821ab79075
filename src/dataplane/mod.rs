//! Serving callers: accepting their connections, authenticating their requests, and forwarding the requests.
//!
//! The data plane and `sync` do not use each other. They communicate only through the objects in `resources`.

pub mod audit;
pub mod authn;
pub mod proxy;
pub mod recording;
pub mod remote_command;
pub mod server;
