//! One version of all reloadable settings.

use std::{sync::Arc, time::Duration};

use super::rate::RateLimit;
use crate::{
    apiserver::upstream::FrontProxy,
    common::{
        config::{Limits, ProxyProtocol},
        identity::GroupSelector,
        refusal::{Reason, Refusal},
        util::clock::Now,
    },
    dataplane::{
        audit::Auditor,
        authn::{Authenticator, Caller},
        recording::Recorder,
    },
    net::{request::Peer, tls::ServerTls},
};

/// The current settings. A request uses one snapshot from start to finish.
pub struct Snapshot {
    /// The authenticator, or `None` while ACE is switched off.
    pub authenticator: Option<Authenticator>,
    pub tls: Arc<ServerTls>,
    pub proxy_protocol: ProxyProtocol,
    pub limits: Limits,
    pub rate_limit: Option<Arc<RateLimit>>,
    pub auditor: Option<Auditor>,
    pub recorder: Option<Recorder>,
    /// The front proxy, or `None` while callers are impersonated.
    pub front_proxy: Option<Arc<FrontProxy>>,
    pub only_groups: Option<GroupSelector>,
    /// The operator's note for refusals, which may be empty.
    pub refusal_note: String,
}

impl Snapshot {
    pub(super) fn authenticator(&self) -> Result<&Authenticator, Refusal> {
        let message =
            "the Authorized Cluster Endpoint (ACE) is switched off for this cluster (enabled: false)";
        self.authenticator.as_ref().ok_or_else(|| Refusal::new(Reason::SwitchedOff, message))
    }

    /// Checks whether an open stream may continue, and returns how long the result is valid if nothing
    /// changes.
    pub(super) async fn recheck(
        &self,
        caller: &Caller,
        peer: &Peer,
        jwt_grace: Duration,
        now: Now,
    ) -> Result<Duration, Refusal> {
        let authenticator = self.authenticator()?;
        let certificate =
            peer.certificate.beside(caller.credential().has_token(), &self.tls.clients, now.wall)?;
        let valid_for = authenticator.recheck(caller, certificate, jwt_grace, now).await?;
        Ok(certificate.map_or(valid_for, |certificate| valid_for.min(now.until(certificate.expires_at()))))
    }
}
