//! Connections to the apiserver, and the proxy's own credential.
//!
//! The credential never leaves this module, and can be used in only two ways: through [`OwnConnections`], for
//! the proxy's own requests, and through [`Forwarder::forward`], which requires a [`Delegation`] and
//! therefore an `Identity`.

mod client;
pub mod credential;
mod forwarder;
mod front_proxy;
mod handle;
mod keeper;
mod session;
mod transport;
mod trusted_headers;

pub use self::{
    client::OwnConnections,
    forwarder::{Delegation, Forwarder},
    front_proxy::FrontProxy,
    handle::{Upstream, UpstreamStatus},
    session::UpstreamError,
    transport::{Lane, Outbound, OutboundBody, PolledFrame, ReplyBody, WHOAMI_PATH, whoami_question},
};
