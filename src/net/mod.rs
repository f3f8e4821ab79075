//! Networking that is not specific to one server: TLS, outbound connections, parsing requests, and the limits
//! on connections and memory.

pub mod budget;
pub mod outbound;
pub mod request;
pub mod tls;
