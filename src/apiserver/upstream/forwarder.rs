//! Forwarding callers' requests. This module is the only way for such a request to reach the apiserver.

use std::sync::Arc;

use http::{HeaderValue, Response};

use super::{
    active_credential::UpstreamError,
    front_proxy::FrontProxy,
    handle::Upstream,
    transport::{Credentials, Outbound, Pool, ReplyBody},
};
use crate::{
    common::{
        identity::{Claims, Identity},
        refusal::{Reason, Refusal},
    },
    net::request::CallersImpersonation,
};

/// The user on whose behalf a request is sent, and the way in which the apiserver learns who that user is.
pub enum Delegation {
    /// The proxy impersonates the identity with its own credential. If the caller used `--as`, this is the
    /// authorized target.
    Impersonating(Identity),
    /// The proxy acts as a front proxy. The apiserver authorizes `acting_as` with the caller's own
    /// permissions.
    FrontProxy { front: Arc<FrontProxy>, caller: Identity, acting_as: Option<Box<Claims>> },
}

/// The connection pools for callers' requests. Each worker thread has its own, so that a request and its
/// connection stay on one thread.
pub struct Forwarder {
    upstream: Upstream,
    credentialed: Pool,
    front_proxy: Pool,
    /// The pool for passthrough. Its connections never present the proxy's certificate, because the apiserver
    /// would authenticate a request with a bad token by that certificate.
    anonymous: Pool,
}

impl Forwarder {
    pub fn new(upstream: Upstream) -> Self {
        Self {
            upstream,
            credentialed: Pool::default(),
            front_proxy: Pool::of_front_proxy(),
            anonymous: Pool::default(),
        }
    }

    /// Returns a forwarder for the same apiserver that has its own connections.
    pub fn for_another_thread(&self) -> Self {
        Self::new(self.upstream.clone())
    }

    /// Sends a request with the proxy's credential, on behalf of a user.
    pub async fn forward(
        &self,
        delegation: &Delegation,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, Refusal> {
        let sent = match delegation {
            Delegation::Impersonating(identity) => {
                self.upstream.send(&self.credentialed, Some(identity), request).await
            }
            Delegation::FrontProxy { front, caller, acting_as } => {
                front.send(&self.upstream, &self.front_proxy, caller, acting_as.as_deref(), request).await
            }
        };
        Ok(sent?)
    }

    /// Sends a request with the caller's own `Authorization`, and without any credential of the proxy.
    pub async fn pass_through(
        &self,
        authorization: &HeaderValue,
        impersonation: &CallersImpersonation,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, Refusal> {
        let active = self.upstream.active().await?;
        let credentials = Credentials::Passthrough(authorization, impersonation);
        let sent = self.anonymous.send(&active.anonymous, credentials, request).await;
        Ok(sent.map_err(UpstreamError::from)?)
    }
}

impl From<UpstreamError> for Refusal {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::Unreachable(_) => Self::new(Reason::UpstreamUnreachable, error.to_string()),
            UpstreamError::FrontProxy(_) => Self::new(Reason::ProxyCredential, error.to_string()),
UpstreamError::TooLarge => Self::new(Reason::HeadersTooLarge, error.to_string()),
// The error text of a plugin or of Azure is logged for the operator, and is not sent to the caller.
            UpstreamError::Credential(why) => Self::new(
                Reason::ProxyCredential,
                "the proxy's own credential for the apiserver is at fault, not yours; its log and /readyz say more",
            )
            .with_detail(&*why),
        }
    }
}
