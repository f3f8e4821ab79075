//! The only way for a caller's request to reach the apiserver.

use http::{HeaderValue, Response};

use super::{
    handle::Upstream,
    session::UpstreamError,
    transport::{Credentials, Outbound, Pool, ReplyBody},
};
use crate::{
    identity::Identity,
    refusal::{Reason, Refusal},
    request::CallersImpersonation,
};

/// Connections for callers' requests. Each worker thread has its own, so that a request and its connection stay on one thread.
pub struct Forwarder {
    upstream: Upstream,
    credentialed: Pool,
    /// These connections never show the proxy's certificate: the apiserver would let that stand
    /// in for a bad bearer token.
    anonymous: Pool,
}

impl Forwarder {
    pub fn new(upstream: Upstream) -> Self {
        Self { upstream, credentialed: Pool::default(), anonymous: Pool::default() }
    }

    /// Another one for the same apiserver, with connections of its own.
    pub fn for_another_thread(&self) -> Self {
        Self::new(self.upstream.clone())
    }

    /// Sends with the proxy's credential, as `identity`.
    pub async fn forward(
        &self,
        identity: &Identity,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, Refusal> {
        Ok(self.upstream.send(&self.credentialed, Some(identity), request).await?)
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
