//! Sending an impersonated request, in the constrained mode where that works and otherwise in the legacy mode.
//!
//! The two modes have different extra keys, and an admission policy may read those. A request is therefore sent
//! a second time only if the apiserver is known to have refused the impersonation itself. A denial by RBAC or by
//! admission is final.

use http::{Response, StatusCode};

use super::{
    forbidden::{check_own_permissions, constrained_was_refused, missing_constrained_permission},
    state::Exchange,
};
use crate::{
    apiserver::{
        client::ImpersonationSupport,
        upstream::{Outbound, ReplyBody, UpstreamError},
    },
    common::{
        identity::{Identity, ImpersonationMode},
        refusal::Refusal,
    },
};

pub(super) async fn send_impersonated(
    exchange: &Exchange,
    identity: &Identity,
    request: &mut Outbound,
) -> Result<Response<ReplyBody>, Refusal> {
    let proxy = &exchange.worker.proxy;
    let support = proxy.impersonation.checked_support().await;
    let mut mode = match support {
        Some(support) if identity.can_be_constrained() => support.mode(),
        _ => ImpersonationMode::Legacy,
    };
    let has_flow_control = support == Some(ImpersonationSupport::Constrained { has_flow_control: true });
    let mut was_refused = false;
    loop {
        let response = match exchange.worker.forwarder.impersonating(identity, mode, request).await {
            Err(UpstreamError::NotConstrained) if mode == ImpersonationMode::Constrained => {
                // The control plane has an older apiserver, or the permission has been withdrawn.
                proxy.impersonation.set(ImpersonationSupport::Refused);
                (mode, was_refused) = (ImpersonationMode::Legacy, true);
                continue;
            }
            sent => sent?,
        };
        if response.status() == StatusCode::FORBIDDEN {
            let headers = response.headers();
            if mode == ImpersonationMode::Legacy {
                Box::pin(check_own_permissions(exchange, identity, headers, was_refused)).await?;
            } else if Box::pin(constrained_was_refused(exchange, identity, headers, has_flow_control)).await {
                if !request.body.is_replayable() {
                    let named = Box::pin(missing_constrained_permission(exchange, identity)).await;
                    return Err(named.unwrap_or_else(|| UpstreamError::NotConstrained.into()));
                }
                (mode, was_refused) = (ImpersonationMode::Legacy, true);
                continue;
            }
        }
        proxy.metrics.impersonated[mode as usize].inc();
        return Ok(response);
    }
}
