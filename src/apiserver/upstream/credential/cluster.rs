//! A loaded kubeconfig: the apiserver's endpoint, and the source of the proxy's credential.

use std::{path::PathBuf, sync::Arc, time::Duration};

use base64::Engine;
use http::HeaderValue;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use super::{
    azure::{Azure, AzureError},
    supplier::{NoToken, TokenSupplier},
};
use crate::{
    apiserver::{
        kubeconfig::{ExecError, Kubeconfig, KubeconfigError, Plugin, Restrictions, UserCredential},
        upstream::active_credential::ActiveCredential,
    },
    common::{config, util::files::Files},
    net::{
        outbound::{Dialer, Endpoint},
        tls::pem::earliest_expiry,
    },
};

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),

    #[error(transparent)]
    Exec(#[from] ExecError),
    #[error(transparent)]
    Azure(#[from] AzureError),
    #[error(transparent)]
    Supply(#[from] NoToken),
    #[error(
        "the kubeconfig impersonates (`as`, `as-groups`, `as-uid` or `as-user-extra`), which cannot mix with acting for callers"
    )]
    Impersonates,
    #[error("the proxy's bearer token is empty, or holds characters that no token has")]
    BadToken,
}

impl ClusterError {
    /// Returns how long to wait before a retry, or `None` to use the default backoff.
    pub fn retry_delay(&self, failures: u32) -> Option<Duration> {
        match self {
            Self::Azure(error) => Some(error.retry_delay(failures)),
            Self::Supply(error) => error.retry_delay,
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterSource {
    /// The kubeconfig's path. With `None`, the files that kubectl would find are used, and otherwise the
    /// pod's service account.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub azure: Option<config::AzureConfig>,
    pub exec_timeout: Duration,
    /// The restrictions for a kubeconfig that somebody other than the operator wrote.
    pub restrictions: Option<Restrictions>,
}

impl ClusterSource {
    pub fn kubeconfig(kubeconfig: Option<PathBuf>, context: Option<String>) -> Self {
        Self {
            kubeconfig,
            context,
            azure: None,
            exec_timeout: config::Limits::default().exec_timeout,
            restrictions: None,
        }
    }

    pub fn from_config(config: &config::Config) -> Self {
        let config::UpstreamConfig { kubeconfig, context, azure, .. } = config.upstream.clone();
        Self { kubeconfig, context, azure, exec_timeout: config.limits.exec_timeout, restrictions: None }
    }
}

enum TokenSource {
    None,
    Fixed(HeaderValue),
    Exec(Plugin, Duration),
    Azure(Azure),
    Supplied(Box<dyn TokenSupplier>),
}

impl TokenSource {
    fn of(
        token: Option<SecretString>,
        plugin: Option<Plugin>,
        timeout: Duration,
    ) -> Result<Self, ClusterError> {
        if let Some(plugin) = plugin {
            plugin.check_unattended()?;
            return Ok(Self::Exec(plugin, timeout));
        }
        Ok(token.as_ref().map(authorization).transpose()?.map_or(Self::None, Self::Fixed))
    }
}

pub struct Cluster {
    /// The kubeconfig that the cluster was loaded from, if any.
    pub source: Option<ClusterSource>,
    pub files: Files,
    endpoint: Arc<Endpoint>,
    dialer: Arc<Dialer>,
    anonymous: Arc<Dialer>,
    bearer: TokenSource,
}

impl Cluster {
    /// Loads the cluster from files only. No plugin is run and no server is contacted.
    pub fn load(source: &ClusterSource) -> Result<Self, ClusterError> {
        Self::load_with(source, &mut Files::default())
    }

    /// Loads the cluster and records the files that were read in `files`, so that the caller can retry when
    /// they change.
    pub fn load_with(source: &ClusterSource, files: &mut Files) -> Result<Self, ClusterError> {
        let context = source.context.as_deref();
        let kubeconfig = match Kubeconfig::find(source.kubeconfig.as_deref(), files)? {
            Some(found) => found,
            None => Kubeconfig::in_cluster().ok_or(KubeconfigError::NoCluster)?,
        };
        let selection = kubeconfig.select(context)?;
        if selection.impersonates() {
            return Err(ClusterError::Impersonates);
        }
        if let Some(restrictions) = &source.restrictions {
            restrictions.check(&selection, files)?;
        }
        let endpoint = Arc::new(selection.endpoint(files)?);
        // Azure's token replaces the kubeconfig's user entirely, because the apiserver ignores a token when a
        // valid client certificate is present.
        let (identity, bearer) = match &source.azure {
            Some(azure) => (None, TokenSource::Azure(Azure::new(azure)?)),
            None => {
                let UserCredential { certificate, token, plugin } = selection.credential(files)?;
                (certificate, TokenSource::of(token, plugin, source.exec_timeout)?)
            }
        };
        Ok(Self {
            source: Some(source.clone()),
            files: files.clone(),
            dialer: Dialer::new(&endpoint, identity),
            anonymous: Dialer::new(&endpoint, None),
            endpoint,
            bearer,
        })
    }

    /// Creates a cluster without a kubeconfig. `supplier` is asked for a token at the start, on a timer, and
    /// whenever the token is refused.
    pub fn with_supplier(endpoint: Endpoint, supplier: impl TokenSupplier) -> Self {
        let endpoint = Arc::new(endpoint);
        let dialer = Dialer::new(&endpoint, None);
        let bearer = TokenSource::Supplied(Box::new(supplier));
        Self { source: None, files: Files::default(), anonymous: dialer.clone(), dialer, endpoint, bearer }
    }

    /// Creates a cluster whose credential is never read again.
    pub fn with_credential(endpoint: Endpoint, credential: UserCredential) -> Result<Self, ClusterError> {
        let UserCredential { certificate, token, plugin } = credential;
        let endpoint = Arc::new(endpoint);
        Ok(Self {
            source: None,
            files: Files::default(),
            dialer: Dialer::new(&endpoint, certificate),
            anonymous: Dialer::new(&endpoint, None),
            bearer: TokenSource::of(token, plugin, config::Limits::default().exec_timeout)?,
            endpoint,
        })
    }

    /// Returns how often to fetch a credential again if the credential has no expiry time.
    pub(in crate::apiserver::upstream) fn refresh_interval(&self) -> Option<Duration> {
        match &self.bearer {
            TokenSource::Supplied(supplier) => Some(supplier.refresh_interval()),
            _ => None,
        }
    }

    pub fn server(&self) -> String {
        self.endpoint.to_string()
    }

    /// Returns when the credential expires, from a certificate's validity or a JWT's `exp`. This runs the
    /// exec plugin or asks Azure if the credential comes from there.
    pub async fn credential_expiry(&self) -> Result<Option<Timestamp>, ClusterError> {
        let (active, expires) = self.activate().await?;
        let claimed = active.authorization.as_ref().and_then(|header| {
            let payload = header.to_str().ok()?.split('.').nth(1)?;
            let payload = base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(payload).ok()?;
            Timestamp::from_second(
                serde_json::from_slice::<serde_json::Value>(&payload).ok()?["exp"].as_i64()?,
            )
            .ok()
        });
        Ok([expires, claimed, active.dialer.certificate_expiry].into_iter().flatten().min())
    }

    /// Obtains a credential, and returns it with the time by which it must be renewed.
    pub(in crate::apiserver::upstream) async fn activate(
        &self,
    ) -> Result<(ActiveCredential, Option<Timestamp>), ClusterError> {
        let mut dialer = self.dialer.clone();
        let (authorization, expires) = match &self.bearer {
            TokenSource::None => (None, None),
            TokenSource::Fixed(header) => (Some(header.clone()), None),
            TokenSource::Azure(azure) => {
                let token = azure.fetch().await?;
                (Some(authorization(&token.secret)?), Some(token.expires_at))
            }
            TokenSource::Supplied(supplier) => (Some(authorization(&supplier.token().await?)?), None),
            TokenSource::Exec(plugin, timeout) => {
                let issued = plugin.run(*timeout).await?;
                let certificate_end =
                    issued.identity.as_ref().map(|identity| earliest_expiry(&identity.cert));
                if issued.identity.is_some() {
                    dialer = Dialer::new(&self.endpoint, issued.identity);
                }
                (issued.token.as_ref().map(authorization).transpose()?, issued.expires.or(certificate_end))
            }
        };
        Ok((ActiveCredential { dialer, anonymous: self.anonymous.clone(), authorization }, expires))
    }
}

fn authorization(token: &SecretString) -> Result<HeaderValue, ClusterError> {
    let token = Some(token.expose_secret().trim()).filter(|token| !token.is_empty());
    let header = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
    let mut header = header.ok_or(ClusterError::BadToken)?;
    header.set_sensitive(true);
    Ok(header)
}
