//! The types of the config file. `docs/configuration.md` describes every key.

mod groups;
mod invalid;
mod limits;
mod load;
mod overrides;
mod proxy_protocol;
mod schema;
#[cfg(test)]
mod tests;
mod tls;
mod values;

pub use self::{
    groups::GroupFilter,
    invalid::InvalidValue,
    limits::Limits,
    load::ConfigError,
    overrides::Overrides,
    proxy_protocol::ProxyProtocol,
    schema::{
        Audit, AuditFormat, Authentication, AzureConfig, AzureIdentity, Config, FrontProxyConfig,
        RancherIssuer, RecordingConfig, UpstreamConfig,
    },
    tls::{Requirement, TlsVersion},
    values::{Namespace, parse_address, parse_duration, parse_reserved},
};
