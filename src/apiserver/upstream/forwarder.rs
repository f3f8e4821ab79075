//! Forwarding callers' requests. This module is the only way for such a request to reach the apiserver.

use http::{HeaderValue, Response};

use super::{
    active_credential::UpstreamError,
    front_proxy::FrontProxy,
    handle::Upstream,
    transport::{Credentials, Outbound, Pool, ReplyBody},
};
use crate::{
    common::{
        identity::{Claims, Identity, ImpersonationMode},
        refusal::{Reason, Refusal},
    },
    net::request::CallersImpersonation,
};

/// The connection pools for callers' requests. Each worker thread has its own, so that a request and its
/// connection stay on one thread.
pub struct Forwarder {
    upstream: Upstream,
    legacy: Pool,
    constrained: Pool,
    front_proxy: Pool,
    /// The pool for passthrough. Its connections never present the proxy's certificate, because the apiserver
    /// would authenticate a request with a bad token by that certificate.
    anonymous: Pool,
}

impl Forwarder {
    pub fn new(upstream: Upstream) -> Self {
        Self {
            upstream,
            legacy: Pool::default(),
            constrained: Pool::for_constrained_impersonation(),
            front_proxy: Pool::of_front_proxy(),
            anonymous: Pool::default(),
        }
    }

    /// Returns a forwarder for the same apiserver that has its own connections.
    pub fn for_another_thread(&self) -> Self {
        Self::new(self.upstream.clone())
    }

    /// Sends a request with the proxy's credential, and impersonates `identity`.
    pub async fn impersonating(
        &self,
        identity: &Identity,
        mode: ImpersonationMode,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, UpstreamError> {
        let pool = match mode {
            ImpersonationMode::Legacy => &self.legacy,
            ImpersonationMode::Constrained => &self.constrained,
        };
        self.upstream.send(pool, Some((identity, mode)), request).await
    }

    /// Sends a request as a front proxy. The apiserver authorizes `acting_as` with the caller's own permissions.
    pub async fn as_front_proxy(
        &self,
        front: &FrontProxy,
        caller: &Identity,
        acting_as: Option<&Claims>,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, Refusal> {
        Ok(front.send(&self.upstream, &self.front_proxy, caller, acting_as, request).await?)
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
            UpstreamError::NotConstrained => Self::new(Reason::ProxyRights, error.to_string()),
            UpstreamError::TooLarge => Self::new(Reason::HeadersTooLarge, error.to_string()),
            // The error text of a plugin or of Azure is logged for the operator, and is not sent to the caller.
            UpstreamError::Credential(why) => {
                let message = "the proxy's own credential for the apiserver is at fault, not yours; its log and \
                               /readyz say more";
                Self::new(Reason::ProxyCredential, message).with_detail(&*why)
            }
        }
    }
}
