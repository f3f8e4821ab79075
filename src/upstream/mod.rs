//! The apiserver, and the proxy's own credential for it.
//!
//! The credential never leaves this module. It can be used in two ways only: by
//! [`Upstream::own_service`], for requests that the proxy itself makes, and by
//! [`Forwarder::forward`], which takes an `Identity`.

mod client;
pub mod credential;
mod forwarder;
mod handle;
mod keeper;
mod session;
mod transport;

pub use self::{
    client::OwnService,
    forwarder::Forwarder,
    handle::Upstream,
    session::UpstreamError,
    transport::{Lane, Outbound, OutboundBody, PolledFrame, ReplyBody},
};
