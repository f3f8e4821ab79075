//! The proxy's current credential and its state.

use std::sync::{Arc, atomic::AtomicU64};

use arc_swap::ArcSwapOption;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::transport::SendError;
use crate::{
    common::{telemetry::Reloads, util::text::chain},
    net::outbound::Dialer,
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("the apiserver cannot be reached: {0}")]
    Unreachable(String),
    #[error("the proxy's own credential is at fault, not yours: {0}")]
    Credential(Arc<str>),
    #[error(
        "with your groups, the headers are over the 1 MiB that the apiserver accepts; an administrator can leave some out with upstream.onlyGroups"
    )]
    TooLarge,
    #[error("the proxy's certificate in upstream.frontProxy is at fault, not your credential: {0}")]
    FrontProxy(String),
    /// The request has not been sent, and can be sent in the legacy mode.
    #[error("the apiserver refuses constrained impersonation")]
    NotConstrained,
}

impl From<SendError> for UpstreamError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::TooLarge => Self::TooLarge,
            SendError::NotFrontProxy(why) => Self::FrontProxy(why),
            SendError::NotConstrained => Self::NotConstrained,
            error => Self::Unreachable(chain(&error)),
        }
    }
}

/// One credential, with the dialers that present it.
pub(super) struct ActiveCredential {
    pub dialer: Arc<Dialer>,
    /// A dialer that presents no client certificate.
    pub anonymous: Arc<Dialer>,
    pub authorization: Option<HeaderValue>,
}

/// The health of the credential. Requests, readiness and metrics all read this one value.
#[derive(Clone, Default)]
pub(super) enum CredentialState {
    #[default]
    Starting,
    Ready(Arc<ActiveCredential>),
    /// No credential has been obtained yet, for this reason.
    Unavailable(Arc<str>),
    /// The apiserver refused the last credential. The next one is tested before it is used.
    Refused(Arc<str>),
}

impl CredentialState {
    pub fn active(&self) -> Option<&Arc<ActiveCredential>> {
        match self {
            Self::Ready(active) => Some(active),
            _ => None,
        }
    }

    pub fn problem(&self) -> Option<&Arc<str>> {
        match self {
            Self::Unavailable(why) | Self::Refused(why) => Some(why),
            Self::Starting | Self::Ready(_) => None,
        }
    }
}

/// The state that the credential manager shares with the handles.
#[derive(Default)]
pub(super) struct CurrentCredential {
    pub state: watch::Sender<CredentialState>,
    /// The credential in `state`, which every request reads without taking the channel's lock.
    pub active: ArcSwapOption<ActiveCredential>,
    /// A channel that is notified when the route to the apiserver changes.
    pub route_changes: watch::Sender<()>,
    /// The number of times that the bearer token has been replaced by a different one.
    pub credential_version: AtomicU64,
    pub reloads: Mutex<Reloads>,
}

impl CurrentCredential {
    /// Publishes a new state, and returns the previous one.
    pub fn replace(&self, state: CredentialState) -> CredentialState {
        self.active.store(state.active().cloned());
        self.state.send_replace(state)
    }
}
