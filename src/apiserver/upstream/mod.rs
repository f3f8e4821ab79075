//! Connections to the apiserver, and the proxy's own credential.
//!
//! The credential never leaves this module, and can be used in only two ways: through [`OwnConnections`], for
//! the proxy's own requests, and through a [`Forwarder`], which requires an `Identity`.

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
    forwarder::Forwarder,
    front_proxy::FrontProxy,
    handle::{Upstream, UpstreamStatus},
    own_connections::OwnConnections,
    transport::{
        ConnectionKind, Outbound, OutboundBody, PolledFrame, ReplyBody, VERSION_PATH, WHOAMI_PATH,
        has_passed_flow_control, self_subject_review_body,
    },
};
