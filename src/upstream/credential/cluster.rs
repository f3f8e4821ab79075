//! A kubeconfig, loaded: where the apiserver is, and where the proxy's credential comes from.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use jiff::Timestamp;
use kube::config::AuthInfo;
use rustls::sign::CertifiedKey;
use secrecy::{ExposeSecret, SecretString};

use super::{
    azure::{Azure, AzureError},
    exec::{ExecError, Plugin},
};
use crate::{
    config,
    kubeconfig::file::{self, KubeconfigError},
    tls::{
        client::Trust,
        pem::{Certificates, PemError, earliest_expiry},
    },
    upstream::{
        Session,
        transport::{AddressError, Dialer, Endpoint},
    },
    util::files::{Files, ReadError},
};

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error(transparent)]
    Exec(#[from] ExecError),
    #[error(transparent)]
    Azure(#[from] AzureError),
    #[error("cannot use the kubeconfig's {0}: {1}")]
    Pem(&'static str, PemError),
    #[error("the kubeconfig's {0}-data is not base64")]
    Base64(&'static str),
    #[error("the kubeconfig {0}")]
    Unsupported(&'static str),
    #[error("the proxy's bearer token is empty, or holds characters that no token has")]
    BadToken,
}

impl ClusterError {
    /// `None` leaves the choice to the caller.
    pub fn retry_delay(&self, failures: u32) -> Option<Duration> {
        match self {
            Self::Azure(error) => Some(error.retry_delay(failures)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSource {
    /// `None` looks where kubectl does, and then in the pod.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub azure: Option<config::AzureConfig>,
    pub exec_timeout: Duration,
}

impl ClusterSource {
    pub fn kubeconfig(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self { kubeconfig, context, azure: None, exec_timeout: config::Limits::default().exec_timeout }
    }

    pub fn from_config(config: &config::Config) -> Self {
        let config::UpstreamConfig { kubeconfig, context, azure } = config.upstream.clone();
        Self { kubeconfig, context, azure, exec_timeout: config.limits.exec_timeout }
    }
}

enum TokenSource {
    None,
    Fixed(HeaderValue),
    Exec(Plugin),
    Azure(Azure),
}

pub struct Cluster {
    pub source: ClusterSource,
    pub files: Files,
    endpoint: Arc<Endpoint>,
    dialer: Arc<Dialer>,
    anonymous: Arc<Dialer>,
    bearer: TokenSource,
}

impl Cluster {
    /// Reads files only: no plugin runs and nothing is contacted.
    pub fn load(source: &ClusterSource) -> Result<Self, ClusterError> {
        Self::load_with(source, &mut Files::default())
    }

    /// Leaves what it read in `files`, so that the caller can try again when they change.
    pub fn load_with(source: &ClusterSource, files: &mut Files) -> Result<Self, ClusterError> {
        let (cluster, user) = file::select(source.kubeconfig.as_deref(), source.context.as_deref(), files)?;
        refuse_unsupported(&user, source.azure.is_some())?;
        let authorities = cluster.certificate_authority_data.as_deref();
        let authorities = pem("certificate-authority", authorities, &cluster.certificate_authority, files)?;
        let trust = match &authorities {
            Some(pem) => {
                Trust::from_pem(pem).map_err(|error| ClusterError::Pem("certificate-authority", error))?
            }
            None if cluster.insecure_skip_tls_verify == Some(true) => Trust::Anyone,
            None => Trust::system(),
        };
        let endpoint = Arc::new(Endpoint::new(&cluster, trust)?);
        // Azure's token stands in for the whole user: beside a certificate, the apiserver would ignore it.
        let (identity, bearer) = match &source.azure {
            Some(azure) => (None, TokenSource::Azure(Azure::new(azure)?)),
            None => (client_certificate(&user, files)?, bearer(&user, &cluster, authorities, files)?),
        };
        Ok(Self {
            source: source.clone(),
            files: files.clone(),
            dialer: Dialer::new(&endpoint, identity),
            anonymous: Dialer::new(&endpoint, None),
            endpoint,
            bearer,
        })
    }

    pub fn server(&self) -> String {
        self.endpoint.to_string()
    }

    /// When the credential runs out, as far as it says: a certificate's end, or a JWT's `exp`.
    /// Runs the exec plugin, or asks Azure, if that is where it comes from.
    pub async fn credential_expiry(&self) -> Result<Option<Timestamp>, ClusterError> {
        let (session, expires) = self.open_session().await?;
        let claimed = session.authorization.as_ref().and_then(|header| {
            let payload = header.to_str().ok()?.split('.').nth(1)?;
            let payload = base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(payload).ok()?;
            Timestamp::from_second(
                serde_json::from_slice::<serde_json::Value>(&payload).ok()?["exp"].as_i64()?,
            )
            .ok()
        });
        Ok([expires, claimed, session.dialer.certificate_expiry].into_iter().flatten().min())
    }

    /// Also says when the credential must be fetched again.
    pub async fn open_session(&self) -> Result<(Session, Option<Timestamp>), ClusterError> {
        let mut dialer = self.dialer.clone();
        let (authorization, expires) = match &self.bearer {
            TokenSource::None => (None, None),
            TokenSource::Fixed(header) => (Some(header.clone()), None),
            TokenSource::Azure(azure) => {
                let token = azure.fetch().await?;
                (Some(authorization(&token.secret)?), Some(token.expires_at))
            }
            TokenSource::Exec(plugin) => {
                let issued = plugin.run(self.source.exec_timeout).await?;
                let certificate_end =
                    issued.identity.as_ref().map(|identity| earliest_expiry(&identity.cert));
                if issued.identity.is_some() {
                    dialer = Dialer::new(&self.endpoint, issued.identity);
                }
                (issued.token.as_ref().map(authorization).transpose()?, issued.expires.or(certificate_end))
            }
        };
        Ok((Session { dialer, anonymous: self.anonymous.clone(), authorization }, expires))
    }
}

fn refuse_unsupported(user: &AuthInfo, replaced_by_azure: bool) -> Result<(), ClusterError> {
    let impersonates = user.impersonate.iter().chain(&user.impersonate_uid).any(|name| !name.is_empty())
        || user.impersonate_groups.iter().any(|groups| !groups.is_empty())
        || user.impersonate_user_extra.iter().any(|extra| !extra.is_empty());
    let problem = if impersonates {
        "impersonates (`as`, `as-groups`, `as-uid` or `as-user-extra`), which cannot mix with acting for callers"
    } else if replaced_by_azure {
        return Ok(());
    } else if user.auth_provider.is_some() {
        "uses an auth-provider, which is not supported: use an exec plugin"
    } else if user.password.is_some() {
        "uses a password, which Kubernetes no longer takes"
    } else {
        return Ok(());
    };
    Err(ClusterError::Unsupported(problem))
}

/// The PEM text of a kubeconfig field that is either inline (`FIELD-data`) or a file.
fn pem(
    field: &'static str,
    inline: Option<&str>,
    file: &Option<String>,
    files: &mut Files,
) -> Result<Option<String>, ClusterError> {
    let Some(inline) = inline.filter(|data| !data.is_empty()) else {
        return Ok(file.as_ref().map(|file| files.read(Path::new(file))).transpose()?);
    };
    let bytes = STANDARD.decode(inline.split_whitespace().collect::<String>());
    let text = String::from_utf8_lossy(&bytes.map_err(|_| ClusterError::Base64(field))?).into_owned();
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
}

fn client_certificate(user: &AuthInfo, files: &mut Files) -> Result<Option<Arc<CertifiedKey>>, ClusterError> {
    let chain =
        pem("client-certificate", user.client_certificate_data.as_deref(), &user.client_certificate, files)?;
    let key = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    match (chain, pem("client-key", key, &user.client_key, files)?) {
        (None, None) => Ok(None),
        (Some(chain), Some(key)) => {
            let chain = Certificates::parse(&chain)
                .map_err(|error| ClusterError::Pem("client-certificate", error))?;
            chain.with_key(&key).map(Some).map_err(|error| ClusterError::Pem("client-key", error))
        }
        _ => Err(ClusterError::Unsupported("has only one of client-certificate and client-key")),
    }
}

fn bearer(
    user: &AuthInfo,
    cluster: &kube::config::Cluster,
    authorities: Option<String>,
    files: &mut Files,
) -> Result<TokenSource, ClusterError> {
    let inline = user.token.as_ref().filter(|token| !token.expose_secret().is_empty());
    Ok(match (&user.token_file, inline, &user.exec) {
        (Some(file), ..) => TokenSource::Fixed(authorization(&files.read(Path::new(file))?.into())?),
        (None, Some(token), _) => TokenSource::Fixed(authorization(token)?),
        (None, None, Some(exec)) => TokenSource::Exec(Plugin::new(exec, cluster, authorities)?),
        (None, None, None) => TokenSource::None,
    })
}

fn authorization(token: &SecretString) -> Result<HeaderValue, ClusterError> {
    let token = Some(token.expose_secret().trim()).filter(|token| !token.is_empty());
    let header = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
    let mut header = header.ok_or(ClusterError::BadToken)?;
    header.set_sensitive(true);
    Ok(header)
}
