//! Reaching other servers.

mod dial;
mod endpoint;
pub mod fetch;
mod proxy_env;

pub use self::{
    dial::{DialError, Dialer, connect_tcp},
    endpoint::{AddressError, Endpoint, is_host_and_port},
};
