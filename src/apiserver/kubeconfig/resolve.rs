//! Resolving a context to an endpoint and a credential, by kubectl's rules.
//!
//! Only the entries that the context uses are validated. `tests/it/commands/kubectl.rs` compares this module
//! with kubectl, and `docs/reference/configuration.md` lists the deliberate differences.

use std::{path::PathBuf, sync::Arc};

use rustls::sign::CertifiedKey;
use secrecy::SecretString;

use super::{
    error::KubeconfigError,
    exec::Plugin,
    schema::{ClusterEntry, InlinePem, Kubeconfig, UserEntry},
};
use crate::{
    common::{
        identity::{Claims, IdentityError},
        util::files::{Files, ReadError},
    },
    net::{
        outbound::Endpoint,
        tls::{client::Trust, pem::Certificates},
    },
};

/// The cluster and the user of one context.
pub struct Selection<'a> {
    pub(super) cluster: &'a ClusterEntry,
    pub(super) user: Option<&'a UserEntry>,
}

/// The credential of a context's user.
#[derive(Default)]
pub struct UserCredential {
    pub certificate: Option<Arc<CertifiedKey>>,
    pub token: Option<SecretString>,
    /// The exec plugin. It is set only if there is no certificate and no token, because only then does
    /// kubectl run it.
    pub plugin: Option<Plugin>,
}

impl Kubeconfig {
    /// Selects the named context, or else the current context.
    pub fn select(&self, context: Option<&str>) -> Result<Selection<'_>, KubeconfigError> {
        let missing = |kind, name: &str| KubeconfigError::Missing(kind, name.to_owned());
        let Some(name) = context.filter(|name| !name.is_empty()).or(self.current_context.as_deref()) else {
            return Err(KubeconfigError::NoContext(self.context_names()));
        };
        let context = self.context(name).ok_or_else(|| missing("context", name))?;
        let cluster = self.cluster(&context.cluster).ok_or_else(|| missing("cluster", &context.cluster))?;
        let user = match &context.user {
            Some(name) => Some(self.user(name).ok_or_else(|| missing("user", name))?),
            None => None,
        };
        Ok(Selection { cluster, user })
    }
}

impl Selection<'_> {
    pub fn endpoint(&self, files: &mut Files) -> Result<Endpoint, KubeconfigError> {
        let ClusterEntry { server, tls_server_name, proxy_url, .. } = self.cluster;
        Ok(Endpoint::new(server, tls_server_name.as_deref(), proxy_url.as_deref(), self.trust(files)?)?)
    }

    /// Returns how the server's certificate is to be verified.
    pub fn trust(&self, files: &mut Files) -> Result<Trust, KubeconfigError> {
        match (self.authorities(files)?, self.cluster.insecure_skip_tls_verify) {
            (None, false) => Ok(Trust::system()),
            (None, true) => Ok(Trust::Anyone),
            (Some(_), true) => Err(KubeconfigError::Both("a CA", "insecure-skip-tls-verify")),
            (Some(pem), false) => Certificates::parse_intact(&pem)
                .and_then(Trust::listed)
                .map_err(|error| KubeconfigError::Pem("certificate-authority", error)),
        }
    }

    /// Returns the token that is written in the kubeconfig itself. Use this for a kubeconfig that must not
    /// read a file or run a plugin.
    pub fn inline_token(&self) -> Option<SecretString> {
        self.user?.token.clone()
    }

    pub fn impersonates(&self) -> bool {
        self.user.is_some_and(UserEntry::impersonates)
    }

    pub fn acting_as(&self) -> Result<Option<Claims>, IdentityError> {
        self.user.map_or(Ok(None), UserEntry::acting_as)
    }

    /// Reads the user's credential files. No plugin is run.
    pub fn credential(&self, files: &mut Files) -> Result<UserCredential, KubeconfigError> {
        let Some(user) = self.user else { return Ok(UserCredential::default()) };
        let certificate = client_certificate(user, files)?;
        check_methods(user, certificate.is_some())?;
        let token = token(user, files)?;
        let plugin = match &user.exec {
            Some(exec) if certificate.is_none() && token.is_none() => {
                Some(Plugin::new(exec, self.cluster, self.authorities(files)?))
            }
            _ => None,
        };
        Ok(UserCredential { certificate, token, plugin })
    }

    fn authorities(&self, files: &mut Files) -> Result<Option<String>, KubeconfigError> {
        let ClusterEntry { certificate_authority: file, certificate_authority_data: inline, .. } =
            self.cluster;
        pem("certificate-authority", file, inline, files)
    }
}

fn check_methods(user: &UserEntry, has_certificate: bool) -> Result<(), KubeconfigError> {
    if user.auth_provider.is_some() {
        return Err(KubeconfigError::Unsupported(
            "uses an auth-provider, which is not supported: use an exec plugin",
        ));
    }
    let has_password = user.username.is_some() || user.password.is_some();
    if has_password && user.token.is_some() {
        return Err(KubeconfigError::Both("a token", "a username or password"));
    }
    if has_password && !has_certificate {
        return Err(KubeconfigError::Unsupported("uses a password, which Kubernetes no longer accepts"));
    }
    match &user.exec {
        Some(exec) if exec.command.as_os_str().is_empty() => Err(KubeconfigError::Lacks("exec", "command")),
        Some(exec) if exec.api_version.is_empty() => Err(KubeconfigError::Lacks("exec", "apiVersion")),
        _ => Ok(()),
    }
}

/// Loads the user's client certificate. A key without a certificate is ignored.
fn client_certificate(
    user: &UserEntry,
    files: &mut Files,
) -> Result<Option<Arc<CertifiedKey>>, KubeconfigError> {
    const CHAIN: &str = "client-certificate";
    const KEY: &str = "client-key";
    let Some(chain) = pem(CHAIN, &user.client_certificate, &user.client_certificate_data, files)? else {
        return Ok(None);
    };
    let key = pem(KEY, &user.client_key, &user.client_key_data, files)?
        .ok_or(KubeconfigError::Lacks(CHAIN, KEY))?;
    let chain = Certificates::parse(&chain).map_err(|error| KubeconfigError::Pem(CHAIN, error))?;
    chain.with_key(&key).map(Some).map_err(|error| KubeconfigError::Pem(KEY, error))
}

/// Loads the user's token. The token file takes precedence over the inline token whenever the file can be
/// read.
fn token(user: &UserEntry, files: &mut Files) -> Result<Option<SecretString>, ReadError> {
    let Some(file) = &user.token_file else { return Ok(user.token.clone()) };
    match files.read(file) {
        Ok(token) if token.trim().is_empty() && user.token.is_some() => Ok(user.token.clone()),
        Ok(token) => Ok(Some(token.into())),
        Err(_) if user.token.is_some() => Ok(user.token.clone()),
        Err(error) => Err(error),
    }
}

/// Returns the PEM text of a field, which either names a file or is inline as `FIELD-data`.
fn pem(
    field: &'static str,
    file: &Option<PathBuf>,
    inline: &Option<InlinePem>,
    files: &mut Files,
) -> Result<Option<String>, KubeconfigError> {
    match (file, inline) {
        (Some(_), Some(_)) => Err(KubeconfigError::Both(field, "its -data form")),
        (Some(file), None) => Ok(Some(files.read_pem(file)?)),
        (None, Some(inline)) => Ok(Some(inline.0.clone())),
        (None, None) => Ok(None),
    }
}
