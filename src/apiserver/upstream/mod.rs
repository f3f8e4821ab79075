//! Connections to the apiserver, and the proxy's own credential.
//!
//! The credential never leaves this module, and can be used in only two ways: through [`OwnConnections`], for
//! the proxy's own requests, and through [`Forwarder::forward`], which requires a [`Delegation`] and
//! therefore an `Identity`.

mod active_credential;
pub mod credential;
mod credential_manager;
mod forwarder;
mod front_proxy;
mod handle;
mod own_connections;
mod transport;

pub use self::{
    active_credential::UpstreamError,
    forwarder::{Delegation, Forwarder},
    front_proxy::FrontProxy,
    handle::{Upstream, UpstreamStatus},
    own_connections::OwnConnections,
    transport::{
        ConnectionKind, Outbound, OutboundBody, PolledFrame, ReplyBody, WHOAMI_PATH, self_subject_review_body,
    },
};
