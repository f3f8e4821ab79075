//! The only way for a caller's request to reach the apiserver.

use std::sync::Arc;

use http::{HeaderValue, Response};

use super::{
    front_proxy::FrontProxy,
    handle::Upstream,
    session::UpstreamError,
    transport::{Credentials, Outbound, Pool, ReplyBody},
};
use crate::{
    identity::{Claims, Identity},
    refusal::{Reason, Refusal},
    request::CallersImpersonation,
};

/// Whom a request is sent for, and how the apiserver is told.
pub enum Delegation {
    /// By impersonation, with the proxy's own credential. Any `--as` has been reviewed, and is who this is.
    Impersonating(Identity),
    /// As a front proxy. The apiserver judges `acting_as` as it would the caller's own.
    FrontProxy { front: Arc<FrontProxy>, caller: Identity, acting_as: Option<Box<Claims>> },
}

/// Connections for callers' requests. Each worker thread has its own, so that a request and its connection stay on one thread.
pub struct Forwarder {
    upstream: Upstream,
    credentialed: Pool,
    front_proxy: Pool,
    /// These connections never show the proxy's certificate: the apiserver would let that stand
    /// in for a bad bearer token.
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

    /// Another one for the same apiserver, with connections of its own.
    pub fn for_another_thread(&self) -> Self {
        Self::new(self.upstream.clone())
    }

    /// Sends on the proxy's authority.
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

    /// Sends with the caller's own `Authorization`, and nothing of the proxy's.
    pub async fn pass_through(
        &self,
        authorization: &HeaderValue,
        impersonation: &CallersImpersonation,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, Refusal> {
        let session = self.upstream.session().await?;
        let credentials = Credentials::Passthrough(authorization, impersonation);
        let sent = self.anonymous.send(&session.anonymous, credentials, request).await;
        Ok(sent.map_err(UpstreamError::from)?)
    }
}

impl From<UpstreamError> for Refusal {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::Unreachable(_) => Self::new(Reason::UpstreamUnreachable, error.to_string()),
            UpstreamError::FrontProxy(_) => Self::new(Reason::ProxyCredential, error.to_string()),
UpstreamError::TooLarge => Self::new(Reason::HeadersTooLarge, error.to_string()),
// A plugin's or Azure's own words are for the operator.
            UpstreamError::Credential(why) => Self::new(
                Reason::ProxyCredential,
                "the proxy's own credential for the apiserver is at fault, not yours; its log and /readyz say more",
            )
            .with_detail(&*why),
        }
    }
}
