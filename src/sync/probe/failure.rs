//! The steps of a login, and the failure of one.

use std::fmt::Display;

use crate::common::{
    refusal::Reason,
    util::text::{clipped, printable},
};

const MAX_MESSAGE_BYTES: usize = 300;

/// The step at which a login through a cluster's endpoint can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeStep {
    /// Writing the token to the cluster.
    Write,
    /// Parsing the address and the CA in Rancher.
    Address,
    Dns,
    Connection,
    Certificate,
    /// Passing a proxy that requires a client certificate, which the probe does not have.
    ClientCertificate,
    /// Being served by an ace-proxy that is switched on.
    Proxy,
    Cache,
    /// Having the token accepted, which fails at another cluster's proxy.
    Token,
    Impersonation,
    Apiserver,
}

impl ProbeStep {
    pub fn label(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Address => "address",
            Self::Dns => "dns",
            Self::Connection => "connection",
            Self::Certificate => "certificate",
            Self::ClientCertificate => "client_certificate",
            Self::Proxy => "proxy",
            Self::Cache => "cache",
            Self::Token => "token",
            Self::Impersonation => "impersonation",
            Self::Apiserver => "apiserver",
        }
    }

    /// Returns the step at which ace-proxy refuses a valid token for this `reason`.
    pub(super) fn of(reason: Reason) -> Self {
        match reason {
            Reason::CacheUnavailable => Self::Cache,
            Reason::ProxyRights | Reason::ProxyCredential => Self::Impersonation,
            Reason::UpstreamUnreachable => Self::Apiserver,
            _ if reason.status().as_u16() == 401 || reason == Reason::Locked => Self::Token,
            _ => Self::Proxy,
        }
    }

    /// Returns a failure at this step. The cause can be text that the cluster's owner chose.
    pub(super) fn failed(self, cause: impl Display) -> ProbeFailure {
        ProbeFailure { step: self, message: printable(clipped(&cause.to_string(), MAX_MESSAGE_BYTES)) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProbeFailure {
    pub step: ProbeStep,
    pub message: String,
}
