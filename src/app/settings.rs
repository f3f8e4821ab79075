//! Loading the config file and the files that it refers to, and validating them together.

use std::{path::PathBuf, sync::Arc};

use jiff::Timestamp;
use rustls::sign::CertifiedKey;

use crate::{
    apiserver::upstream::credential::{Azure, Cluster, ClusterSource},
    common::{
        config::{AzureIdentity, Config, ConfigError, Overrides},
        util::{
            files::Files,
            yaml::{Document, YamlError},
        },
    },
    dataplane::{authn::jwt::Issuers, recording::Recorder},
    net::tls::{ServerTls, TlsContents, TlsError, TlsLoader, pem::earliest_expiry},
};

const RANCHER_ISSUERS: &str = "authentication.rancherIssuers";

pub struct Inputs {
    pub file: Option<PathBuf>,
    pub overrides: Overrides,
}

/// A certificate that the settings refer to, and its expiry.
#[derive(Clone)]
pub struct CertificateInUse {
    /// The certificate's label in the metrics.
    pub label: &'static str,
    pub description: &'static str,
    pub expires: Timestamp,
}

pub struct Settings {
    pub config: Config,
    pub document: Document,
    pub tls: Arc<ServerTls>,
    pub admin_tls: Option<Arc<ServerTls>>,
    /// The certificate of `upstream.frontProxy`.
    pub front_proxy: Option<Arc<CertifiedKey>>,
    tls_contents: TlsContents,
    pub issuers: Arc<Issuers>,
    pub warnings: Vec<String>,
    /// The errors of files that became invalid while the config stayed the same. Their last valid content is
    /// in use.
    pub stale_parts: Vec<YamlError>,
}

impl Settings {
    pub(super) async fn load(
        inputs: &Inputs,
        previous: Option<&Self>,
        files: &mut Files,
    ) -> Result<Self, ConfigError> {
        let (config, document) = Config::load(inputs.file.as_deref(), &inputs.overrides, files)?;
        Ok(Self::build(config, document, previous, files).await?)
    }

    /// Loads the files that `config` refers to.
    ///
    /// A change to the config applies completely or not at all. However, a file that becomes invalid by
    /// itself, such as a half-written certificate, blocks no other change: ACE can still be switched off.
    pub async fn build(
        config: Config,
        document: Document,
        previous: Option<&Self>,
        files: &mut Files,
    ) -> Result<Self, YamlError> {
        let located = |error: TlsError| document.error(&error.key, error.problem);
        let mut loader = TlsLoader::new(files, previous.map(|previous| &previous.tls_contents));
        let tls = Arc::new(ServerTls::for_proxy(&config, &mut loader).map_err(located)?);
        let admin_tls = ServerTls::for_admin(&config, &mut loader).map_err(located)?.map(Arc::new);
        let front_proxy = config.upstream.front_proxy.as_ref().map(|files| loader.front_proxy(files));
        let front_proxy = front_proxy.transpose().map_err(located)?;
        let TlsLoader { contents: tls_contents, stale, mut warnings, .. } = loader;
        let mut stale_parts: Vec<_> = stale.into_iter().map(located).collect();

        let authentication = &config.authentication;
        let running = previous.map(|previous| &*previous.issuers);
        let same_file = previous
            .filter(|previous| previous.config.authentication.config_file == authentication.config_file);
        let issuers = match (Issuers::load(authentication, &document, files, running).await, same_file) {
            (Err(error), Some(previous)) => {
                // If the error is in the config and not in the JWT file, this fails too.
                let kept = previous.issuers.with_rancher_issuers(
                    &authentication.rancher_issuers,
                    &document,
                    running,
                );
                let kept = kept.await?;
                stale_parts.push(error);
                Arc::new(kept)
            }
            (issuers, _) => Arc::new(issuers?),
        };

        warnings.extend(check_rancher_issuers(&config, &document, &issuers, previous)?);
        // This is only a warning, because the other credentials still work.
        warnings.extend(
            contradicting_prefixes(&config, &issuers).map(|problem| format!("{RANCHER_ISSUERS}: {problem}")),
        );

        // This is only a warning, because a broken volume must not prevent all access.
        if let Some(recording) = &config.recording
            && let Err(error) = Recorder::probe(&recording.path).await
        {
            let effect = if recording.required { "is refused" } else { "goes unrecorded" };
            warnings.push(format!(
                "recording.path: cannot write to {}, so every exec and attach {effect}: {error}",
                recording.path.display()
            ));
        }
        if config.authentication.client_certificates && config.tls.client_auth == Default::default() {
            warnings
                .push("authentication.clientCertificates has no effect while tls.clientAuth is none".into());
        }
        Ok(Self {
            config,
            document,
            tls,
            admin_tls,
            front_proxy,
            tls_contents,
            issuers,
            warnings,
            stale_parts,
        })
    }

    pub fn certificates(&self) -> Vec<CertificateInUse> {
        let admin = self.admin_tls.as_ref();
        let all = [
            ("serving", "the serving certificate", Some(self.tls.expires)),
            ("client_ca", "the client CA", self.tls.client_ca_expires),
            ("admin", "the admin port's certificate", admin.map(|tls| tls.expires)),
            ("admin_client_ca", "the admin port's client CA", admin.and_then(|tls| tls.client_ca_expires)),
            (
                "front_proxy",
                "the front proxy's certificate",
                self.front_proxy.as_ref().map(|pair| earliest_expiry(&pair.cert)),
            ),
        ];
        all.into_iter()
            .filter_map(|(label, description, expires)| {
                Some(CertificateInUse { label, description, expires: expires? })
            })
            .collect()
    }

    /// Loads the kubeconfig. The result tracks its own files, so they are added to `files` only after a
    /// failure.
    pub(super) fn load_cluster(&self, files: &mut Files) -> Result<Cluster, YamlError> {
        let mut own = Files::default();
        Cluster::load_with(&ClusterSource::from_config(&self.config), &mut own).map_err(|error| {
            files.extend(own);
            self.document.error("upstream", error)
        })
    }
}

/// Checks that each Rancher issuer is among the `issuers`. With a misspelled URL, the issuer's JWTs would
/// bypass the directory.
///
/// An issuer that was removed from the JWT file causes only a warning, because withdrawing an issuer must
/// never be refused.
fn check_rancher_issuers(
    config: &Config,
    document: &Document,
    issuers: &Issuers,
    previous: Option<&Settings>,
) -> Result<Vec<String>, YamlError> {
    let mut warnings = Vec::new();
    for listed in config.authentication.rancher_issuers.iter().filter(|listed| !issuers.has(&listed.url)) {
        let problem = format!(
            "{:?} has no audiences, and is not the url of an issuer in authentication.configFile",
            listed.url
        );
        if previous.is_none_or(|previous| !previous.config.authentication.rancher_issuers.contains(listed)) {
            return Err(document.error(RANCHER_ISSUERS, problem));
        }
        warnings.push(format!("{RANCHER_ISSUERS}: {problem}, so the next start would fail"));
    }
    Ok(warnings)
}

/// Describes each Rancher issuer whose JWTs would all be refused, because a prefix names another provider.
fn contradicting_prefixes(config: &Config, issuers: &Issuers) -> impl Iterator<Item = String> {
    config.authentication.rancher_issuers.iter().filter_map(|listed| {
        let (mapping, prefix) = issuers.contradicting_prefix(listed)?;
        Some(format!(
            "the provider of {:?} is {}, but its claimMappings.{mapping}.prefix {prefix:?} names no principal of that provider",
            listed.url, listed.provider
        ))
    })
}

/// Validates the settings as `serve` would, except for what depends on the proxy's own host. Returns the
/// warnings.
pub async fn check(inputs: &Inputs) -> Result<Vec<String>, ConfigError> {
    let files = &mut Files::default();
    let settings = Settings::load(inputs, None, files).await?;
    if let Some(problem) = contradicting_prefixes(&settings.config, &settings.issuers).next() {
        return Err(settings.document.error(RANCHER_ISSUERS, problem).into());
    }
    let Config { upstream, audit, .. } = &settings.config;
    let needs_the_pod =
        upstream.azure.as_ref().is_some_and(|azure| azure.identity == AzureIdentity::Workload);
    if !needs_the_pod {
        if let Some(Err(error)) = upstream.azure.as_ref().map(Azure::new) {
            return Err(settings.document.error("upstream.azure", error).into());
        }
        if upstream.kubeconfig.is_some() {
            settings.load_cluster(files)?;
        }
    }
    let mut warnings = settings.warnings.clone();
    if let Some(dir) = audit.as_ref().and_then(|audit| audit.path.parent())
        && !dir.as_os_str().is_empty()
        && !dir.is_dir()
    {
        warnings.push(format!("audit.path: the directory {} does not exist here", dir.display()));
    }
    Ok(warnings)
}
