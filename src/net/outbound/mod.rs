//! Outbound connections: dialing, HTTP and SOCKS proxies, and fetching small documents.

mod dial;
mod endpoint;
pub mod fetch;
mod proxy_env;
#[cfg(test)]
pub mod testing;

pub use self::{
    dial::{DialError, Dialer, OutboundSocket, connect_tcp},
    endpoint::{AddressError, Endpoint, is_host_and_port},
};
