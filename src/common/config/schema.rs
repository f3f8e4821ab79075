//! The sections of the config file, and the rules that span several keys.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;

use super::{
    groups::GroupFilter,
    limits::Limits,
    proxy_protocol::ProxyProtocol,
    tls::{AdminTls, Requirement, Tls},
    values::{Namespace, parse_reserved},
};
use crate::common::util::yaml::null_as_default;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub enabled: bool,
    pub namespace: Namespace,
    #[serde(deserialize_with = "super::values::address")]
    pub listen: SocketAddr,
    #[serde(deserialize_with = "null_as_default")]
    pub tls: Tls,
    #[serde(deserialize_with = "null_as_default")]
    pub proxy_protocol: ProxyProtocol,
    #[serde(deserialize_with = "null_as_default")]
    pub admin: AdminConfig,
    #[serde(deserialize_with = "null_as_default")]
    pub upstream: UpstreamConfig,
    #[serde(deserialize_with = "null_as_default")]
    pub authentication: Authentication,
    #[serde(deserialize_with = "null_as_default")]
    pub locks: LocksConfig,
    #[serde(deserialize_with = "null_as_default")]
    pub refusals: RefusalsConfig,
    pub audit: Option<Audit>,
    pub recording: Option<RecordingConfig>,
    #[serde(deserialize_with = "null_as_default")]
    pub limits: Limits,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            enabled: true,
            namespace: Namespace::default(),
            listen: ([0, 0, 0, 0], 8443).into(),
            tls: Tls::default(),
            proxy_protocol: ProxyProtocol::default(),
            admin: AdminConfig::default(),
            upstream: UpstreamConfig::default(),
            authentication: Authentication::default(),
            locks: LocksConfig::default(),
            refusals: RefusalsConfig::default(),
            audit: None,
            recording: None,
            limits: Limits::default(),
        }
    }
}

impl Config {
    /// Checks the rules that span several keys.
    pub(super) fn check(&self) -> Result<(), (&'static str, &'static str)> {
        if self.tls.client_auth != Requirement::None && self.tls.client_ca_file.is_none() {
            return Err(("tls.clientAuth", "needs tls.clientCAFile, to verify client certificates against"));
        }
        if self.admin.tls.cert_file.is_some() != self.admin.tls.key_file.is_some() {
            return Err(("admin.tls", "give both certFile and keyFile, or neither to use those under tls"));
        }
        if overlap(self.listen, self.admin.listen) {
            return Err(("admin.listen", "is the same address as listen"));
        }
        if self.limits.max_cache_age.as_secs() < 2 {
            return Err((
                "limits.maxCacheAge",
                "must be at least 2s: freshness is confirmed once a second at most",
            ));
        }
        if self.limits.burst_per_user.is_some() && self.limits.requests_per_second_per_user.is_none() {
            return Err(("limits.burstPerUser", "needs limits.requestsPerSecondPerUser"));
        }
        if self.recording.as_ref().is_some_and(|recording| recording.path.as_os_str().is_empty()) {
            return Err(("recording.path", "must name a directory"));
        }
        for name in &self.authentication.allow_reserved {
            parse_reserved(name).map_err(|problem| ("authentication.allowReserved", problem))?;
        }
        self.authentication
            .check_rancher_issuers()
            .map_err(|problem| ("authentication.rancherIssuers", problem))
    }
}

/// Returns whether binding one address prevents binding the other. `[::]` also binds IPv4.
fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let covers = |wide: SocketAddr, other: SocketAddr| {
        wide.ip().is_unspecified() && (wide.is_ipv6() || other.is_ipv4())
    };
    a.port() == b.port() && a.port() != 0 && (a == b || covers(a, b) || covers(b, a))
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdminConfig {
    #[serde(deserialize_with = "super::values::address")]
    pub listen: SocketAddr,
    #[serde(deserialize_with = "null_as_default")]
    pub tls: AdminTls,
}

impl Default for AdminConfig {
    fn default() -> Self {
        Self { listen: ([0, 0, 0, 0], 9090).into(), tls: AdminTls::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct UpstreamConfig {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub azure: Option<AzureConfig>,
    pub front_proxy: Option<FrontProxyConfig>,
    pub only_groups: Option<GroupFilter>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct FrontProxyConfig {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AzureConfig {
    pub identity: AzureIdentity,
    pub client_id: Option<String>,
    pub resource_id: Option<String>,
    pub endpoint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AzureIdentity {
    Managed,
    Workload,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Authentication {
    pub config_file: Option<PathBuf>,
    pub client_certificates: bool,
    pub passthrough: bool,
    #[serde(deserialize_with = "null_as_default")]
    pub allow_reserved: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub rancher_issuers: Vec<RancherIssuer>,
}

impl Authentication {
    fn check_rancher_issuers(&self) -> Result<(), &'static str> {
        for (index, issuer @ RancherIssuer { url, provider, .. }) in self.rancher_issuers.iter().enumerate() {
            let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
            if provider.is_empty() || !provider.bytes().all(is_plain) {
                return Err(
                    "a provider is the name of an AuthConfig in Rancher, such as genericoidc or azuread",
                );
            }
            if issuer.certificate_authority.is_some() && !issuer.is_self_contained() {
                return Err(
                    "certificateAuthority needs audiences; without them, the JWT file describes the issuer",
                );
            }
            if self.rancher_issuers[..index].iter().any(|earlier| earlier.url == *url) {
                return Err("names an issuer twice: each issuer belongs to one provider");
            }
        }
        Ok(())
    }
}

/// An issuer whose JWTs name principals of one of Rancher's auth providers.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RancherIssuer {
    pub url: String,
    pub provider: String,
    pub audiences: Option<Vec<String>>,
    /// The CA certificates, as PEM, that the issuer's serving certificate is verified against.
    pub certificate_authority: Option<String>,
}

impl RancherIssuer {
    /// Returns whether the issuer's claims are read as Rancher reads them, so that the issuer needs no entry
    /// in the JWT file.
    pub fn is_self_contained(&self) -> bool {
        self.audiences.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RefusalsConfig {
    /// The operator's own text, which is appended to each refusal.
    #[serde(deserialize_with = "super::values::note")]
    pub note: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LocksConfig {
    required: Option<bool>,
}

impl LocksConfig {
    /// Returns whether all requests are refused while the proxy is not permitted to read the locks. Only an
    /// explicit `false` switches that off.
    pub fn is_required(&self) -> bool {
        self.required != Some(false)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Audit {
    #[serde(deserialize_with = "super::values::within::<_, 0, 3>")]
    pub level: usize,
    pub path: PathBuf,
    #[serde(deserialize_with = "super::values::within::<_, 0, { 1 << 20 }>")]
    pub max_body_bytes: usize,
    pub format: AuditFormat,
    /// The cluster name that is written into each audit record.
    pub cluster: Option<String>,
}

impl Audit {
    pub fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }
}

impl Default for Audit {
    fn default() -> Self {
        Self {
            level: 0,
            path: "-".into(),
            max_body_bytes: 64 << 10,
            format: AuditFormat::default(),
            cluster: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AuditFormat {
    #[default]
    Native,
    /// Records are `audit.k8s.io/v1` Events.
    Kubernetes,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RecordingConfig {
    pub path: PathBuf,
    pub input: bool,
    pub required: bool,
    #[serde(rename = "maxMiB", deserialize_with = "super::values::within::<_, 8, 100_000_000>")]
    pub max_mib: usize,
    /// The minimum age at which a recording may be deleted.
    #[serde(deserialize_with = "super::values::retention")]
    pub min_age: Duration,
}

impl Default for RecordingConfig {
    fn default() -> Self {
        Self {
            path: PathBuf::new(),
            input: false,
            required: true,
            max_mib: 4096,
            min_age: Duration::from_hours(7 * 24),
        }
    }
}
