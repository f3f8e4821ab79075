//! No caller can use up the proxy, or crowd out another.

mod seats;
mod setup;
mod shared_connections;
mod strangers;
mod users;
