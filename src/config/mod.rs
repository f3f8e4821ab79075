//! The config file, as types. `docs/configuration.md` describes every key.

mod limits;
mod overrides;
#[cfg(test)]
mod tests;
mod tls;
mod values;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use self::tls::{AdminTls, Tls};
pub use self::{
    limits::Limits,
    overrides::Overrides,
    tls::{Requirement, TlsVersion},
    values::{Namespace, parse_address, parse_duration},
};
use crate::util::{
    files::{Files, ReadError},
    yaml::{Document, YamlError, null_as_default},
};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Invalid(#[from] YamlError),
    #[error("{} is empty", .0.display())]
    Empty(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub enabled: bool,
    pub namespace: Namespace,
    #[serde(deserialize_with = "values::address")]
    pub listen: SocketAddr,
    #[serde(deserialize_with = "null_as_default")]
    pub tls: Tls,
    #[serde(deserialize_with = "null_as_default")]
    pub admin: Admin,
    #[serde(deserialize_with = "null_as_default")]
    pub upstream: Upstream,
    #[serde(deserialize_with = "null_as_default")]
    pub authentication: Authentication,
    pub audit: Option<Audit>,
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
            admin: Admin::default(),
            upstream: Upstream::default(),
            authentication: Authentication::default(),
            audit: None,
            limits: Limits::default(),
        }
    }
}

impl Config {
    /// Reads `file`, if there is one, and lays `overrides` over it. Files that it names are not opened.
    pub fn load(
        file: Option<&Path>,
        overrides: &Overrides,
        files: &mut Files,
    ) -> Result<(Self, Document), ConfigError> {
        let (mut config, document) = match file {
            Some(file) => Self::read(file, files)?,
            None => Default::default(),
        };
        overrides.apply(&mut config);
        overrides::inherit_from_rancher(&mut config)
            .map_err(|(name, problem)| document.error(name, problem))?;
        config.check().map_err(|(key, problem)| document.error(key, problem))?;
        Ok((config, document))
    }

    fn read(file: &Path, files: &mut Files) -> Result<(Self, Document), ConfigError> {
        let document = Document::new(file, files.read(file)?);
        // A truncated file must not read as "all defaults", which would switch ACE on.
        let mut config = document.parse::<Option<Self>>()?.ok_or_else(|| ConfigError::Empty(file.into()))?;
        let folder = file.parent().unwrap_or(Path::new(""));
        config.paths().for_each(|path| *path = folder.join(&*path));
        Ok((config, document))
    }

    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let audit_file = self.audit.as_mut().filter(|audit| !audit.is_stdout()).map(|audit| &mut audit.path);
        let named = [
            &mut self.tls.cert_file,
            &mut self.tls.key_file,
            &mut self.tls.client_ca_file,
            &mut self.admin.tls.cert_file,
            &mut self.admin.tls.key_file,
            &mut self.admin.tls.client_ca_file,
            &mut self.upstream.kubeconfig,
            &mut self.authentication.config_file,
        ];
        named.into_iter().flatten().chain(audit_file)
    }

    /// Rules that span several keys.
    fn check(&self) -> Result<(), (&'static str, &'static str)> {
        if self.tls.client_auth != Requirement::None && self.tls.client_ca_file.is_none() {
            return Err(("tls.clientAuth", "needs tls.clientCAFile, to verify client certificates against"));
        }
        if self.admin.tls.cert_file.is_some() != self.admin.tls.key_file.is_some() {
            return Err(("admin.tls", "give both certFile and keyFile, or neither to use those under tls"));
        }
        if self.listen == self.admin.listen && self.listen.port() != 0 {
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
        if self
            .authentication
            .allow_reserved
            .iter()
            .any(|name| !name.starts_with("system:") || name.contains('*'))
        {
            return Err(("authentication.allowReserved", "takes whole names that begin with system:"));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    #[serde(deserialize_with = "values::address")]
    pub listen: SocketAddr,
    #[serde(deserialize_with = "null_as_default")]
    pub tls: AdminTls,
}

impl Default for Admin {
    fn default() -> Self {
        Self { listen: ([0, 0, 0, 0], 9090).into(), tls: AdminTls::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub azure: Option<Azure>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Azure {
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
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Audit {
    #[serde(deserialize_with = "values::within::<_, 0, 3>")]
    pub level: usize,
    pub path: PathBuf,
    #[serde(deserialize_with = "values::within::<_, 0, { 1 << 20 }>")]
    pub max_body_bytes: usize,
}

impl Audit {
    pub fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }
}

impl Default for Audit {
    fn default() -> Self {
        Self { level: 0, path: "-".into(), max_body_bytes: 64 << 10 }
    }
}
