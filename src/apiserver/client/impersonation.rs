//! Asking the apiserver whether the proxy's credential can use constrained impersonation.

use serde_json::json;

use super::{
    access_review::Reviewer,
    error::ApiError,
    rest::{Client, DEADLINE, within},
};
use crate::{
    apiserver::upstream::{UpstreamError, has_passed_flow_control},
    common::identity::{ExtraKey, ImpersonationMode},
};

/// What RBAC grants a credential for the extra that marks a constrained request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConstrainedGrant {
    /// Only the verb `impersonate:user-info` is granted, as the chart does.
    Granted,
    NotGranted,
    /// The verb `impersonate` is granted too, as it is to a cluster-admin. Every apiserver then accepts the
    /// extra, and one that has both modes stays in the legacy mode once it has used that mode.
    TooBroad,
}

/// Whether a credential can use constrained impersonation on an apiserver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ImpersonationSupport {
    Constrained {
        /// Whether API Priority and Fairness is enabled.
        has_flow_control: bool,
    },
    /// The apiserver refused a constrained request although RBAC grants it.
    Refused,
    NotGranted,
    TooBroad,
}

impl ImpersonationSupport {
    pub fn mode(self) -> ImpersonationMode {
        match self {
            Self::Constrained { .. } => ImpersonationMode::Constrained,
            Self::Refused | Self::NotGranted | Self::TooBroad => ImpersonationMode::Legacy,
        }
    }

    /// Returns the mode and the reason for it, as a sentence.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Constrained { .. } => "callers are impersonated in the constrained mode",
            Self::Refused => {
                "callers are impersonated in the legacy mode, because the apiserver refuses constrained impersonation, \
                 which Kubernetes enables from 1.36"
            }
            Self::NotGranted => {
                "callers are impersonated in the legacy mode, because RBAC does not grant impersonate:user-info"
            }
            Self::TooBroad => {
                "callers are impersonated in the legacy mode, because the credential may impersonate any extra with \
                 the verb impersonate, as a cluster-admin may, and so the apiserver would not leave that mode"
            }
        }
    }
}

impl Client {
    pub async fn constrained_grant(&self) -> Result<ConstrainedGrant, ApiError> {
        let reviewer = Reviewer::new(self.clone());
        let allows = |mode: ImpersonationMode| {
            reviewer.allows_self(json!({
                "verb": mode.verb(), "group": "authentication.k8s.io", "resource": "userextras",
                "subresource": ExtraKey::CONSTRAINED.key(),
            }))
        };
        Ok(if allows(ImpersonationMode::Legacy).await? {
            ConstrainedGrant::TooBroad
        } else if allows(ImpersonationMode::Constrained).await? {
            ConstrainedGrant::Granted
        } else {
            ConstrainedGrant::NotGranted
        })
    }

    /// Tries a constrained request if the `grant` allows one. A refusal appears in the apiserver's audit log, so
    /// this should be called rarely.
    pub async fn impersonation_support(
        &self,
        grant: ConstrainedGrant,
    ) -> Result<ImpersonationSupport, ApiError> {
        match grant {
            ConstrainedGrant::NotGranted => return Ok(ImpersonationSupport::NotGranted),
            ConstrainedGrant::TooBroad => return Ok(ImpersonationSupport::TooBroad),
            ConstrainedGrant::Granted => {}
        }
        match within(DEADLINE, self.connections.probe_constrained_impersonation()).await? {
            Ok(headers) => {
                Ok(ImpersonationSupport::Constrained { has_flow_control: has_passed_flow_control(&headers) })
            }
            Err(UpstreamError::NotConstrained) => Ok(ImpersonationSupport::Refused),
            Err(error) => Err(error.into()),
        }
    }
}
