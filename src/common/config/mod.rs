//! The types of the config file. `docs/reference/configuration.md` describes every key.

mod groups;
mod limits;
mod load;
mod proxy_protocol;
mod schema;
#[cfg(test)]
mod tests;
mod tls;
mod values;

pub use self::{
    groups::GroupFilter,
    limits::Limits,
    load::{ConfigError, Overrides},
    proxy_protocol::ProxyProtocol,
    schema::{
        Audit, AuditFormat, Authentication, AzureConfig, AzureIdentity, Config, FrontProxyConfig,
        RancherIssuer, RecordingConfig, UpstreamConfig,
    },
    tls::{Requirement, TlsVersion},
    values::{InvalidValue, Namespace, parse_address, parse_duration, parse_reserved},
};
