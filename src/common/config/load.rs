//! Loading the config file, and applying flags and environment variables on top of it.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use super::{
    schema::Config,
    tls::{Requirement, TlsVersion},
    values::{InvalidValue, Namespace, parse_address},
};
use crate::common::util::{
    files::{Files, ReadError},
    yaml::{Document, YamlError},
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

impl Config {
    /// Reads `file`, if one is given, and applies `overrides`. The files that the config refers to are not
    /// opened.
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
        inherit_from_rancher(&mut config).map_err(|(name, problem)| document.error(name, problem))?;
        config.check().map_err(|(key, problem)| document.error(key, problem))?;
        Ok((config, document))
    }

    fn read(file: &Path, files: &mut Files) -> Result<(Self, Document), ConfigError> {
        let document = Document::new(file, files.read(file)?);
        // A truncated file must not read as "all defaults", which would switch ACE on.
        let mut config = document.parse::<Option<Self>>()?.ok_or_else(|| ConfigError::Empty(file.into()))?;
        let dir = file.parent().unwrap_or(Path::new(""));
        for path in config.paths() {
            *path = dir.join(&*path);
        }
        Ok((config, document))
    }

    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let audit_file = self.audit.as_mut().filter(|audit| !audit.is_stdout()).map(|audit| &mut audit.path);
        let recordings = self
            .recording
            .as_mut()
            .map(|recording| &mut recording.path)
            .filter(|path| !path.as_os_str().is_empty());
        let front_proxy =
            self.upstream.front_proxy.iter_mut().flat_map(|pair| [&mut pair.cert_file, &mut pair.key_file]);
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
        named.into_iter().flatten().chain(audit_file).chain(recordings).chain(front_proxy)
    }
}

/// The flags and `ACE_PROXY_*` variables. They override the config file, so a reload cannot change these
/// settings.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Settings (each overrides the config file)")]
pub struct Overrides {
    /// Whether ACE is switched on
    #[arg(long, env = "ACE_PROXY_ENABLED", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    enabled: Option<bool>,
    /// The namespace that holds the tokens [default: cattle-system]
    #[arg(long, short, env = "ACE_PROXY_NAMESPACE")]
    namespace: Option<Namespace>,
    /// The address that kubectl connects to [default: 0.0.0.0:8443]
    #[arg(long, env = "ACE_PROXY_LISTEN", value_name = "ADDRESS", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// The address of /healthz, /readyz and /metrics [default: 0.0.0.0:9090]
    #[arg(long, env = "ACE_PROXY_ADMIN_LISTEN", value_name = "ADDRESS", value_parser = parse_address)]
    admin_listen: Option<SocketAddr>,
    /// The serving certificate and its chain, as PEM
    #[arg(long, env = "ACE_PROXY_TLS_CERT_FILE", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,
    /// The serving certificate's private key, as PEM
    #[arg(long, env = "ACE_PROXY_TLS_KEY_FILE", value_name = "FILE")]
    tls_key_file: Option<PathBuf>,
    /// The minimum TLS version: 1.2 or 1.3
    #[arg(long, env = "ACE_PROXY_TLS_MIN_VERSION", value_name = "VERSION")]
    tls_min_version: Option<TlsVersion>,
    /// TLS 1.2 cipher suites, separated by commas
    #[arg(long, env = "ACE_PROXY_TLS_CIPHER_SUITES", value_name = "NAMES")]
    tls_cipher_suites: Option<String>,
    /// Whether callers must present a client certificate
    #[arg(long, env = "ACE_PROXY_TLS_CLIENT_AUTH", value_name = "MODE")]
    tls_client_auth: Option<Requirement>,
    /// The CA certificates that client certificates are verified against
    #[arg(long, env = "ACE_PROXY_TLS_CLIENT_CA_FILE", value_name = "FILE")]
    tls_client_ca_file: Option<PathBuf>,
    /// The kubeconfig with the apiserver's address and the proxy's own credential [default: as kubectl finds
    /// it, else in-cluster]
    #[arg(long, env = "ACE_PROXY_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, env = "ACE_PROXY_CONTEXT")]
    context: Option<String>,
}

impl Overrides {
    pub fn namespace(&self) -> Namespace {
        self.namespace.clone().unwrap_or_default()
    }

    pub(super) fn apply(&self, config: &mut Config) {
        fn set<T: Clone + Into<U>, U>(setting: &mut U, value: &Option<T>) {
            if let Some(value) = value {
                *setting = value.clone().into();
            }
        }
        set(&mut config.enabled, &self.enabled);
        set(&mut config.namespace, &self.namespace);
        set(&mut config.listen, &self.listen);
        set(&mut config.admin.listen, &self.admin_listen);
        set(&mut config.tls.cert_file, &self.tls_cert_file);
        set(&mut config.tls.key_file, &self.tls_key_file);
        set(&mut config.tls.min_version, &self.tls_min_version);
        set(&mut config.tls.cipher_suites, &self.tls_cipher_suites.as_deref());
        set(&mut config.tls.client_auth, &self.tls_client_auth);
        set(&mut config.tls.client_ca_file, &self.tls_client_ca_file);
        set(&mut config.upstream.kubeconfig, &self.kubeconfig);
        set(&mut config.upstream.context, &self.context);
    }
}

/// Applies Rancher's `CATTLE_TLS_*` variables. They are set for a whole Rancher installation, so they apply
/// only to settings that the operator has not set for ace-proxy.
fn inherit_from_rancher(config: &mut Config) -> Result<(), (&'static str, InvalidValue)> {
    const MIN_VERSION: &str = "CATTLE_TLS_MIN_VERSION";
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    if config.tls.min_version.is_none() {
        let version = variable(MIN_VERSION).map(|version| version.parse());
        config.tls.min_version = version.transpose().map_err(|problem| (MIN_VERSION, problem))?;
    }
    if config.tls.cipher_suites.0.is_empty() {
        config.tls.cipher_suites = variable("CATTLE_TLS_CIPHERS").unwrap_or_default().as_str().into();
    }
    Ok(())
}
