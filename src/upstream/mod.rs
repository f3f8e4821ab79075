//! The apiserver, and the proxy's own credential for it.
//!
//! The credential never leaves this module. It can be used in two ways only: by
//! [`Upstream::own_service`], for requests that the proxy itself makes, and by
//! [`Forwarder::forward`], which takes a [`Delegation`] and so an `Identity`.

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
    client::OwnService,
    forwarder::{Delegation, Forwarder},
    front_proxy::FrontProxy,
    handle::{Upstream, UpstreamStatus},
    session::UpstreamError,
    transport::{Lane, Outbound, OutboundBody, PolledFrame, ReplyBody, WHOAMI_PATH, whoami_question},
};
